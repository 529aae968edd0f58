"""Second and third derivatives, from a polynomial through nearby gradients."""

import numpy as np

# Interpolating eight points within 0.01 loses about four digits for each order.
RTOL = {2: 1e-8, 3: 1e-6}


OFFSETS = 0.01 * np.polynomial.chebyshev.chebpts1(8)


def slopes(curve):
    """A curve's first and second derivatives at zero, from points that leave zero out."""
    coefficients = np.polynomial.polynomial.polyfit(OFFSETS / 0.01, [curve(t) for t in OFFSETS], 7)
    return {2: coefficients[1] / 0.01, 3: 2 * coefficients[2] / 0.01**2}


def assert_close(actual, expected, order):
    np.testing.assert_allclose(actual, expected, 0, RTOL[order] * (1 + abs(expected).max()), equal_nan=False)
