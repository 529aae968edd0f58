"""Measures ppl_logp beside other samplers. `make race` runs the main race."""
