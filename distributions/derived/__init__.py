"""Distributions built from other distributions, or from a user's functions."""
