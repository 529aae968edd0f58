"""An index moves towards the inputs, so that only the entries that it picks are computed."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.raise_op import Assert

from ppl_logp.compiler import function
from tests.compiler.compare import assert_compiles, normal
from tests.rewrites.compare import entries_computed, entries_in, rewritten

X, V, T = normal(12, 10), normal(10), normal(12, 10, 3)
ROWS = np.array([3, 0, -1, 3, 7, 2, 2, 9, 11, 5, 1, 4])

# Each gives a result of at least 10 by 10 from (X, V, T), and names the rule that must pass an index on.
SOURCES = {
    "broadcast": ("lift_elementwise", lambda x, v, t: pt.exp(x) * v + pt.sin(x[:, 0, None])),
    "variadic": ("lift_elementwise", lambda x, v, t: pt.exp(x) + v + x + 2),
    "diamond": ("lift_elementwise", lambda x, v, t: (z := pt.exp(x)) * z + pt.sin(z)),
    "xlogy": ("lift_elementwise", lambda x, v, t: pt.special.xlogy(pt.sin(x), x * x)),
    "ones_like": ("lift_elementwise", lambda x, v, t: (z := pt.exp(x)) + pt.ones_like(z)),
    "sum": ("lift_reduction", lambda x, v, t: pt.exp(t).sum(2)),
    "keepdims": ("lift_reduction", lambda x, v, t: pt.exp(t).sum(2, keepdims=True)),
    "mean": ("lift_reduction", lambda x, v, t: pt.exp(t).mean(2)),
    "max": ("lift_reduction", lambda x, v, t: pt.exp(t).max(2)),
    "prod": ("lift_reduction", lambda x, v, t: pt.exp(t).prod(2)),
    "logsumexp": ("lift_reduction", lambda x, v, t: pt.logsumexp(t, axis=2)),
    "softmax": ("lift_reduction", lambda x, v, t: pt.special.softmax(t, axis=2)),
    "log_softmax": ("lift_reduction", lambda x, v, t: pt.special.log_softmax(t, axis=2)),
    "transpose": ("lift_transpose", lambda x, v, t: pt.exp(t).transpose(1, 0, 2)),
    "expand_dims": ("lift_transpose", lambda x, v, t: pt.exp(x)[:, :, None]),
    "squeeze": ("lift_transpose", lambda x, v, t: pt.exp(x[:, :, None]).squeeze(2)),
    "split_axis": ("lift_reshape", lambda x, v, t: pt.exp(t).reshape((12, 10, 1, 3))),
    "regroup": ("lift_reshape", lambda x, v, t: pt.exp(t).reshape((18, -1))),
    "join_rows": ("lift_join", lambda x, v, t: -pt.concatenate([pt.exp(x[:3]), pt.sin(x), pt.cos(v)[None]])),
    "join_columns": ("lift_join", lambda x, v, t: pt.concatenate([pt.exp(x)[:, :3], pt.sin(x)], axis=-1)),
    "dot": ("lift_product", lambda x, v, t: pt.dot(pt.exp(x), pt.sin(x).T)),
    "matmul": ("lift_product", lambda x, v, t: pt.exp(x) @ pt.sin(x).T),
    "batched": ("lift_product", lambda x, v, t: pt.exp(t) @ pt.sin(t).mT),
    "specify_shape": ("lift_assertion", lambda x, v, t: pt.specify_shape(pt.exp(x), (12, None))),
    "assert": ("lift_assertion", lambda x, v, t: Assert()(pt.exp(x), v.sum() < 100)),
    "broadcast_to": ("lift_assertion", lambda x, v, t: pt.broadcast_to(pt.exp(x)[:, :, None], (12, 10, 2))),
    "reversed": ("lift_index", lambda x, v, t: pt.exp(t)[::-1, :, 1]),
    "gathered": ("lift_index", lambda x, v, t: pt.exp(x)[ROWS]),
    "gathered_2d": ("lift_index", lambda x, v, t: pt.exp(t).ravel()[np.arange(360)[::-1].reshape(18, 20)]),
}
KEYS = {
    "integer": 2,
    "negative": -1,
    "entry": (1, -2),
    "column": (slice(None), 4),
    "slice": slice(2, 4),
    "backwards": (slice(4, None, -3), slice(None, None, -1)),
    "array": np.array([4, -1, 4]),
    "columns": (slice(1, None), np.array([-10, 2])),
    "pairs": (np.array([0, 9, -2]), np.array([1, 1, -1])),
    "grid": (np.array([[0], [5]]), np.array([1, 3, 2])),
    "matrix": np.array([[1], [-3]]),
    "array_and_integer": (np.array([2, 1]), -1),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_kind_of_index_is_lifted(source):
    name, build = SOURCES[source]
    whole = entries_computed(build, X, V, T, exclude=["specialize"])
    for label, key in KEYS.items():
        result = rewritten(lambda *inputs, key=key: build(*inputs)[key], X, V, T)
        assert name in result.fired and entries_in(result, X, V, T) < whole, label


@pytest.mark.parametrize("source", SOURCES)
def test_lifted_graphs_have_the_right_gradient(source):
    build = SOURCES[source][1]
    assert_compiles(lambda *inputs: (y := build(*inputs))[-2].sum() * y[KEYS["pairs"]], X, V, T)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_an_index_given_at_run_time_is_right_or_raises(source, shape):
    x, v, t, i = (
        pt.dmatrix("x"),
        pt.dvector("v"),
        pt.dtensor3("t"),
        pt.tensor("i", dtype="int64", shape=shape),
    )
    whole = SOURCES[source][1](x, v, t)
    expected = function([x, v, t], whole, backend="pytensor")(X, V, T)
    f, n = function([x, v, t, i], whole[i]), len(expected)
    for index in (np.full(shape, n - 1), np.full(shape, -n)):
        np.testing.assert_allclose(f(X, V, T, index), expected[index], rtol=1e-11)
    for index in (n, -n - 1):
        with pytest.raises(IndexError, match="out of range"):
            f(X, V, T, np.full(shape, index))


@pytest.mark.parametrize("source", SOURCES)
def test_a_constant_index_out_of_range_raises(source):
    x, v, t = pt.dmatrix("x"), pt.dvector("v"), pt.dtensor3("t")
    with pytest.raises(IndexError, match="out of range"):
        function([x, v, t], SOURCES[source][1](x, v, t)[np.array([0, 40])])(X, V, T)


def test_an_index_on_a_broadcast_axis_is_still_checked():
    v, i = pt.dvector("v"), pt.lscalar("i")
    f = function([v, i], pt.broadcast_to(pt.exp(v), (4, 10))[i, :2])
    np.testing.assert_allclose(f(V, 3), np.exp(V[:2]))
    with pytest.raises(IndexError):
        f(V, 4)


def test_dropped_entries_of_an_inner_index_are_still_checked():
    x, j = pt.dmatrix("x"), pt.lvector("j")
    f = function([x, j], x[j][0])
    np.testing.assert_array_equal(f(X, [-2, 1, 3]), X[-2])
    assert "lift_index" in f.explain()
    with pytest.raises(IndexError):
        f(X, [1, 1, 12])


def test_mismatched_shapes_and_failed_assertions_still_raise():
    a, b = pt.dvectors("a", "b")
    with pytest.raises(ValueError, match="cannot be broadcast"):
        function([a, b], (a + b)[0])(np.ones(3), np.ones(4))
    with pytest.raises(AssertionError, match="expected shape"):
        function([a], pt.specify_shape(pt.exp(a), (4,))[0])(np.ones(3))


def test_one_row_of_a_sum_does_its_share_of_the_additions():
    x = np.zeros((512, 512))
    assert entries_computed(lambda x: x.sum(axis=1)[0], x) == 512
    assert entries_computed(lambda x: x.sum(axis=1)[0], x, exclude=["lift_reduction"]) == 512 * 512


def test_softmax_is_lifted_only_on_its_other_axes():
    for key in ((3, 2), (np.array([1, 5]), np.array([0, -1]))):
        assert "lift_reduction" in rewritten(lambda x, key=key: pt.special.softmax(x, axis=1)[key], X).fired
    assert not rewritten(lambda x: pt.special.softmax(x, axis=1)[:, 2], X).fired


def test_masks_stacks_and_separated_arrays():
    mask = np.arange(12) % 5 == 0
    assert rewritten(lambda x: pt.exp(x)[mask], X).fired
    assert rewritten(lambda v: pt.stack([pt.exp(v).sum(), v.max(), v[0]])[::-2], V).fired["lift_join"]
    assert rewritten(lambda t: pt.exp(t)[np.array([1, 2]), ::2, np.array([0, -1])], T).fired
    assert rewritten(lambda t: pt.exp(t)[3, ::2, np.array([0, -1])], T).fired


def test_other_readers_count():
    assert not rewritten(lambda x: (y := pt.exp(x))[0] + y.sum(), X).fired
    assert not rewritten(lambda x: (y := pt.exp(x))[1:] - y[:-1], X).fired
    assert entries_computed(lambda x: (y := pt.exp(x))[0] + y[1] + y[0], X) == 4 * 10


def test_a_gather_is_not_multiplied_for_a_small_saving():
    arrays, most = [normal(100, seed=k) for k in range(4)], np.arange(100)[:0:-1] ** 2 % 100
    assert "lift_elementwise" not in rewritten(lambda a, b, c, d: (a + b + c + d)[most], *arrays).fired
    assert "lift_elementwise" in rewritten(lambda a, b, c, d: (a + b + c + d)[most[:5]], *arrays).fired


def test_new_data_of_another_length_is_seen_though_the_lifted_graph_does_not_read_it():
    v, data = pt.dvector("v"), pytensor.shared(np.zeros(2))
    f = function([v], pt.concatenate([data, pt.exp(v)])[5])
    assert f(V) == pytest.approx(np.exp(V[3]))
    data.set_value(np.zeros(4))
    assert f(V) == pytest.approx(np.exp(V[1]))
