"""LLVM code for each node of the tensor IR, in two tables: `functions.py` and `routines.py`."""
