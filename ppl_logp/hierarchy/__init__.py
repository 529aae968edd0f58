"""Finds a model's location-scale hierarchies, so that the sampler can learn their centring."""

from ppl_logp.hierarchy.search import find_groups

__all__ = ["find_groups"]
