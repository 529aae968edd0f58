"""The compiler's own exceptions."""


class CompileError(ValueError):
    """A graph that cannot be compiled. The message names the operation and the user's line."""


class FallbackWarning(UserWarning):
    """An Op has no native form, so PyTensor evaluates it in Python."""


class MatrixTooLargeError(MemoryError, CompileError):
    """A matrix that would not fit in memory."""


class DeviceMemoryError(MemoryError):
    """A model that does not fit in the memory of JAX's devices. The message gives the size that it needs."""


class HostError(RuntimeError):
    """Another host of a fit was lost, or failed."""
