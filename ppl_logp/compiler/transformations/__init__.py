"""Passes over the tensor IR that turn a density into another. `pipeline.py` gives their order."""
