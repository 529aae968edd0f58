"""Writes LLVM assembly, compiles it for this machine, caches the object code and loads it."""
