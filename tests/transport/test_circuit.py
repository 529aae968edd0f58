"""The sparse factorisation, for each pattern, against dense algebra: in native code and by its definition."""

import numpy as np
import pytest

from ppl_logp.compiler.linalg.elimination import Elimination
from ppl_logp.compiler.linalg.ordering import find_pattern
from ppl_logp.compiler.linalg.tape import Tape
from ppl_logp.compiler.pipeline import compile_arrays
from ppl_logp.compiler.tensor.elementwise import f
from ppl_logp.compiler.tensor.gradient import gradient
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import placeholder
from ppl_logp.compiler.tensor.reductions import sum_of


def banded(size, width):
    return abs(np.arange(size)[:, None] - np.arange(size)) <= width


def blocks(count, size):
    return np.kron(np.eye(count), np.ones((size, size))) > 0


def bordered(inner, width):
    return np.pad(inner, (0, width), constant_values=True)


def grid(side):
    return np.kron(banded(side, 1), np.eye(side)) + np.kron(np.eye(side), banded(side, 1)) > 0


def scattered(size, share):
    entries = np.random.default_rng(size).random((size, size)) < share
    return entries | entries.T | banded(size, 0)


PATTERNS = {
    "one": banded(1, 0),
    "diagonal": banded(21, 0),
    "blocks": blocks(19, 3),
    "large blocks": blocks(3, 19),
    "blocks with a border": bordered(blocks(18, 4), 5),
    "a wide border": bordered(banded(40, 0), 21),
    "a fan of odd length": bordered(banded(43, 0), 38),
    "tridiagonal": banded(70, 1),
    "banded": banded(90, 7),
    "banded with a border": bordered(banded(60, 2), 9),
    "grid": grid(12),
    "scattered": scattered(80, 0.03),
    "half full": scattered(45, 0.2),
    **{f"dense {size}": banded(size, size) for size in (2, 7, 8, 9, 41)},
}


@pytest.mark.parametrize("name", PATTERNS)
def test_determinant_solve_and_derivatives(name):
    rng, mask = np.random.default_rng(0), PATTERNS[name]
    size, (rows, columns) = len(mask), np.nonzero(np.tril(mask))
    matrix = rng.normal(size=mask.shape) * mask
    matrix += matrix.T
    matrix += np.diag(abs(matrix).sum(axis=1) + 0.1)
    right, weights = rng.normal(size=(2, size))

    entries, vector, tape = placeholder(rows.shape), placeholder((size,)), Tape()
    pattern = find_pattern(size, rows, columns, np.inf)
    system, place = Elimination(tape, pattern, 1, True), pattern.place
    given = tape.input(entries), tape.input(vector)
    tape.add_multiples(system.entries(place[rows], place[columns]), 1.0, given[0])
    tape.add_multiples(system.entries(np.full(size, size), place), -1.0, given[1])
    system.factorise()
    system.substitute(x := tape.new(size))
    pivots, solution, undone = tape.nodes(system.pivots, x[place], system.multiply(x))
    total = sum_of(f.log(pivots)) + sum_of(solution * weights)
    outputs = [total, solution, undone, *gradient(total, [entries, vector])[0]]

    inverse = np.linalg.inv(matrix)
    slope = inverse - np.outer(inverse @ weights, inverse @ right)
    expected = [np.linalg.slogdet(matrix)[1] + weights @ inverse @ right, inverse @ right, np.zeros(size)]
    expected += [((slope + slope.T) * (1 - np.eye(size) / 2))[rows, columns], inverse @ weights]
    values = [matrix[rows, columns], right]
    native = compile_arrays([entries, vector], outputs, ())(values)
    for found in (native, interpret(outputs, dict(zip([entries, vector], values, strict=True)))):
        for each, truth in zip(found, expected, strict=True):
            np.testing.assert_allclose(each, truth, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("width", [1, 3, 12])
def test_a_band_fills_in_linearly(width):
    def entries(size):
        columns = np.arange(size - width)
        rows = columns + np.arange(1, width + 1)[:, None]
        pattern = find_pattern(size, rows.ravel(), np.tile(columns, width), np.inf)
        return pattern.counts.sum() + sum(x.columns * (x.columns / 2 + len(x.rows)) for x in pattern.panels)

    assert entries(4000) < 4.4 * entries(1000)


def test_nested_groups_with_an_uneven_border_are_short_columns():
    rows, size = np.arange(240), 240 + 60 + 6
    design = np.hstack([np.eye(240), np.eye(60)[rows // 4], np.ones((240, 5)), rows[:, None] % 4 == 3])
    assert len(find_pattern(size, *np.nonzero(design.T @ design), np.inf).level) >= 300


def test_too_much_work_is_refused():
    assert find_pattern(60, *np.nonzero(banded(60, 60)), 60**3 / 7) is None
