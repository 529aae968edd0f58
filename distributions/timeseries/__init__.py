"""Distributions of series, with time along the last axis."""
