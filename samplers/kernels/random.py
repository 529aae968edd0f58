"""Random numbers from a state that lies in the chain: NumPy's SFC64 stream, and ziggurat normals."""

import math

import numpy as np

from ppl_logp.samplers.kernels.memory import Record, Vector

_LAYERS = 256
#: With the tail starting here, 256 layers of equal area cover the normal density exactly.
_TAIL = 3.6541528853610088


def _ziggurat_edges() -> list[float]:
    """Each layer's half-width, from the base up. The base is widened to hold the tail's area."""
    height = math.exp(-0.5 * _TAIL**2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return [*edges, 0.0]


ZIGGURAT = np.array(_ziggurat_edges())


def random_bits(random: Record) -> int:
    b, c = random.b, random.c
    result = random.a + b + random.counter
    random.counter += 1
    random.a = b ^ _high_bits(b, 53)
    random.b = c + (c << 3)
    random.c = (c << 24 | _high_bits(c, 24)) + result
    return result


def _high_bits(bits: int, count: int) -> int:
    return bits >> 64 - count & (1 << count) - 1


def uniform(random: Record) -> float:
    """Uniform on [0, 1)."""
    return float(_high_bits(random_bits(random), 53)) * 2.0**-53


def fill_normal(random: Record, edges: Vector, out: Vector, size: int) -> None:
    filled = 0
    while filled < size:
        bits = random_bits(random)
        layer = bits & (_LAYERS - 1)
        value = float(bits >> 10) * 2.0**-53 * edges[layer]
        if abs(value) >= edges[layer + 1]:
            if layer == 0:
                value = math.copysign(_tail(random), value)
            else:
                low, high = math.exp(-0.5 * edges[layer] ** 2), math.exp(-0.5 * edges[layer + 1] ** 2)
                if low + uniform(random) * (high - low) >= math.exp(-0.5 * value * value):
                    continue
        out[filled] = value
        filled += 1


def _tail(random: Record) -> float:
    while True:
        excess = -math.log(1.0 - uniform(random)) / _TAIL
        if -2.0 * math.log(1.0 - uniform(random)) > excess * excess:
            return _TAIL + excess
