"""Finds the structure of a covariance matrix, and replaces its dense Cholesky factor by a quicker route."""
