"""Linear algebra for the tensor IR.

Tiny matrices become scalar nodes, so that a batch of them is vectorised across its members. Small ones get
loops of their own, and large ones call SciPy's BLAS and LAPACK.
"""
