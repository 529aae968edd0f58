"""Small matrices get loops of their own, and large ones call SciPy's BLAS and LAPACK."""
