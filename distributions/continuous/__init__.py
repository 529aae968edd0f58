"""Univariate continuous distributions, one file for each family."""
