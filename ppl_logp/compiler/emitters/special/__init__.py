"""The special functions as vectorised code."""
