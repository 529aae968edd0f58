"""Writes LLVM assembly for a chosen processor."""
