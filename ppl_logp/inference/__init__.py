"""Methods of inference. Each reads a Problem, and never a model."""
