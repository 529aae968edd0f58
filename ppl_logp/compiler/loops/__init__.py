"""From the tensor IR to fused loops over buffers."""
