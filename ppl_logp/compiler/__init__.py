"""Turns PyTensor graphs into native code."""
