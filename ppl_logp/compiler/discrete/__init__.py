"""Discrete variables on the tensor IR: sums over their states, draws of them, and Gibbs updates.

A *label* is one element of a discrete variable, and its *state* is its value less its least one. A *row* is
one element of a term of the density, and its *scope* is the labels that it reads.
"""

__all__: list[str] = []
