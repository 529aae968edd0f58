"""The front end for a real `pymc.Model`. Importing it imports PyMC."""

from ppl_logp.from_pymc.front_end import PyMCFrontEnd

__all__ = ["PyMCFrontEnd"]
