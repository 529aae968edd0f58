"""The compiler's own exceptions."""

__all__ = ["CompileError"]


class CompileError(ValueError):
    """A graph that cannot be compiled. The message names the operation and the user's line."""
