"""Exact data reduction: sums over many rows become sums over few, before they are differentiated."""
