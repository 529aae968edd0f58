"""Draws and densities of arithmetic on `.dist()`."""
