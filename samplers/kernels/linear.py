"""Vector and matrix arithmetic. Each function reads and writes whole lanes, even past `size`."""

from ppl_logp.samplers.kernels.lanes import full, load, store, total
from ppl_logp.samplers.kernels.memory import Vector, shift
from ppl_logp.samplers.layout import LANES


def multiply(left: Vector, right: Vector, out: Vector, size: int) -> None:
    for i in range(0, size, LANES):
        store(out, i, load(left, i) * load(right, i))


def squared_norm(vector: Vector, size: int) -> float:
    squares = full(0.0)
    for i in range(0, size, LANES):
        value = load(vector, i)
        squares += value * value
    return total(squares)


def dot(left: Vector, right: Vector, size: int) -> float:
    products = full(0.0)
    for i in range(0, size, LANES):
        products += load(left, i) * load(right, i)
    return total(products)


def add_multiple(vector: Vector, factor: float, other: Vector, out: Vector, size: int) -> None:
    """out = vector + factor * other."""
    for i in range(0, size, LANES):
        store(out, i, load(other, i) * factor + load(vector, i))


def combine_rows(matrix: Vector, stride: int, rows: int, weights: Vector, out: Vector, size: int) -> None:
    """out = weights @ matrix."""
    for i in range(0, size, LANES):
        # Four sums keep the multipliers busy.
        a = b = c = d = full(0.0)
        row, done = shift(matrix, i), 0
        while done + 4 <= rows:
            a += load(row, 0) * weights[done]
            b += load(row, stride) * weights[done + 1]
            c += load(row, 2 * stride) * weights[done + 2]
            d += load(row, 3 * stride) * weights[done + 3]
            row, done = shift(row, 4 * stride), done + 4
        while done < rows:
            a += load(row, 0) * weights[done]
            row, done = shift(row, stride), done + 1
        store(out, i, (a + b) + (c + d))


def dot_rows(matrix: Vector, stride: int, rows: int, vector: Vector, out: Vector, size: int) -> None:
    """out = matrix @ vector, where both are zero past `size`."""
    for first in range(0, rows, 2):
        second = min(first + 1, rows - 1)
        a = b = full(0.0)
        for i in range(0, size, LANES):
            value = load(vector, i)
            a += load(matrix, first * stride + i) * value
            b += load(matrix, second * stride + i) * value
        out[first], out[second] = total(a), total(b)
