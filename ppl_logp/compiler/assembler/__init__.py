"""Writes LLVM assembly for a chosen processor. It knows no other part of the compiler."""
