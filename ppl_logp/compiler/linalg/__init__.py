"""Linear algebra for the tensor IR.

Tiny matrices become scalar nodes, so that a batch of them is vectorised across its members. The others
become routines.
"""
