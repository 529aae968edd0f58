from ppl_logp.compiler.tensor.gradient import CustomDerivative

__all__ = ["CustomDerivative"]
