from ppl_logp.compiler.lowering.indexing import checked_indices

__all__ = ["checked_indices"]
