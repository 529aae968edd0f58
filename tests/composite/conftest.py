from tests.distributions.conftest import untraced

__all__ = ["untraced"]
