"""PyTensor Ops that both the distributions and the compiler know."""
