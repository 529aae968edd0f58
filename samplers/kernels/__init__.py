"""The compiled part of the samplers. Importing any module here imports Numba."""
