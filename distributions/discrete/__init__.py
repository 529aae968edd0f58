"""Univariate discrete distributions, one file for each family."""
