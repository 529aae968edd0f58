"""Gives the sampler a Problem's transport maps, as coordinates that warm-up may choose."""

from ppl_logp.hierarchy.groups import find_groups

__all__ = ["find_groups"]
