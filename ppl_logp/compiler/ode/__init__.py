"""Differential equations: a system of scalars, a schedule of times, and the routine that integrates them."""
