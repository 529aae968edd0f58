"""The compiler's own exceptions."""


class CompileError(ValueError):
    """A graph that cannot be compiled. The message names the operation and the user's line."""


class FallbackWarning(UserWarning):
    """An Op has no native form, so PyTensor evaluates it in Python."""


class MatrixTooLargeError(MemoryError, CompileError):
    """A matrix that would not fit in memory."""
