"""Measures ppl_logp beside PyMC with nutpie. `make race` runs it."""
