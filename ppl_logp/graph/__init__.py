"""Utilities for PyTensor graphs, which every layer may use."""
