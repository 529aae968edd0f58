"""The driver, the canonical forms and the verifier."""

import sys
from pathlib import Path

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from pytensor.graph.rewriting.utils import rewrite_graph

from ppl_logp.compiler import ValueGradFunction, function
from ppl_logp.compiler.pipeline import lower
from ppl_logp.compiler.rewrites import NAMES, PHASES, RULES, rewrite
from ppl_logp.compiler.rewrites.build import typed
from ppl_logp.compiler.rewrites.phases import Sweep
from ppl_logp.compiler.rewrites.rule import rule
from ppl_logp.compiler.rewrites.verify import VerificationError
from ppl_logp.compiler.tensor.node import placeholder
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.graph.source import user_line
from ppl_logp.graph.walk import ordered_nodes
from ppl_logp.ops.variadic import VariadicProduct, VariadicSum
from tests.compiler.compare import assert_compiles, normal
from tests.rewrites.compare import rewritten

V = normal(6)


def test_phases_are_in_order_and_every_rule_is_documented():
    assert list(PHASES) == ["canonicalize", "stabilize", "specialize"]
    assert {*PHASES, *RULES, "sink_elementwise", "sink_reduction"} == NAMES
    manual = (Path(__file__).parents[2] / "docs" / "rewrites.md").read_text("utf-8")
    for name, each in RULES.items():
        assert each.summary and each.valid and f"| `{name}` |" in manual


def test_exclude_turns_off_a_rule_or_a_phase():
    x = pt.dscalar("x")
    f = function([x], pt.log(1 + x))
    assert f(1e-20) == 1e-20 and "log_one_plus" in f.explain()
    for name in ("log_one_plus", "stabilize"):
        f = function([x], pt.log(1 + x), exclude=[name])
        assert f(1e-20) == 0 and "log_one_plus" not in f.explain()
    with pytest.raises(ValueError, match="log_one_plus"):
        function([x], x, exclude=["log_one_plu"])


def test_the_users_graph_is_left_as_it_was():
    x = pt.dmatrix("x")
    y = pt.log(1 + pt.exp(x + x + x))[0]
    before = [
        (node, node.op, list(node.inputs), dict(vars(node.outputs[0].tag))) for node in ordered_nodes([y])
    ]
    assert len(rewrite([y], shapes={x: (3, 3)}).fired) == 4
    assert before == [(node, node.op, node.inputs, vars(node.outputs[0].tag)) for node in ordered_nodes([y])]


def test_new_nodes_keep_the_name_and_the_line_of_what_they_replace():
    x = pt.dvector("x")
    p = pt.sigmoid(x)
    log_p = pt.log(p)
    log_p.name = "log_p"
    [result] = rewrite([log_p], shapes={x: (3,)}).outputs
    assert result.name == "log_p" and len(ordered_nodes([result])) == 3
    assert all(user_line(node.outputs[0]).endswith("log_p = pt.log(p)") for node in ordered_nodes([result]))


def test_an_error_in_a_lifted_index_points_at_the_users_line():
    x, i = pt.dmatrix("x"), pt.lscalar("i")
    totals = pt.exp(x).sum(1)
    f = function([x, i], totals[i])
    with pytest.raises(IndexError, match=r"totals\[i\]"):
        f(np.ones((20, 3)), 20)
    assert "lift_reduction" in f.explain()


def test_pytensors_over_applied_product_becomes_variadic():
    tau, mu = pt.dscalars("tau", "mu")
    product = rewrite_graph(-tau * mu, include=["canonicalize"])
    assert len(product.owner.inputs) == 3
    [result] = rewrite([product], shapes={tau: (), mu: ()}).outputs
    assert result.owner.op == VariadicProduct() and evaluate([result], {tau: 2.0, mu: 3.0}) == [-6]


@pytest.mark.parametrize("op", [pt.add, pt.mul])
@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_over_applied_ops_get_their_declared_arity(op, dtype):
    result = rewritten(lambda a, b: op(a, b, a, b), *[(3 * normal(6, seed=k)).astype(dtype) for k in (1, 2)])
    assert result.fired == {"declared_arity": 1}


def test_flattening_keeps_the_order_of_rounding():
    a, b, c = inputs = pt.dscalars("a", "b", "c")
    sums = [(a + b) + c, a + (b + c), b + (a + c), (a + b) + (c + b)]
    result = rewrite(sums, shapes=dict.fromkeys(inputs, ()))
    assert all(x.owner.op == VariadicSum() for x in result.outputs)
    assert function(inputs, sums)(1e17, 1.0, -1e17) == [0, 0, 1, 0]


def test_flattening_leaves_shared_sums_and_integer_sums_alone():
    assert not rewritten(lambda v: ((s := v + 1) + v) * s, V).fired
    assert not rewritten(lambda i, v: (i + i) + v, np.arange(6), V).fired


def test_a_flat_product_has_the_right_gradient_at_zero_factors():
    for values in ([0, 2, 3, 4], [0, 0, 3, 4]):
        assert "flatten_product" in assert_compiles(lambda a, b, c, d: a * b * c * d, *values).explain()


def test_checks_and_switches_get_cheaper_without_changing():
    v = np.array([np.nan, -np.inf, -800, 0, 800, np.inf])
    assert rewritten(lambda v: (pt.exp(v) >= 0) & (pt.sigmoid(v) <= 1), v).fired == {"range_check": 2}
    assert not rewritten(lambda v: (pt.exp(v) > 0) & (pt.exp(v) <= 1) & (pt.sigmoid(v) >= 0.5), v).fired
    assert rewritten(lambda v: pt.switch(v > 0, pt.exp(-v), pt.exp(2 * v)), v).fired == {
        "switch_then_apply": 1
    }
    assert not rewritten(lambda v: pt.switch(v > 0, pt.exp(v[3])[None], pt.exp(v)), v).fired


@pytest.mark.parametrize(
    ("broken", "fault"),
    [
        (lambda x: pt.mul(-1, x, x), "arity is 2"),
        (lambda x: typed(pt.exp, [x, x], "float64", x.type.shape), "arity is 1"),
        (lambda x: typed(pt.add, [x, x.sum()], "float64", x.type.shape), "differ in rank"),
        (lambda x: x[None], "rank 1 became 2"),
        (lambda x: x[1:], r"shape \(6,\) became \(5,\)"),
        (lambda x: x[1:] + x, "not a valid expression"),
        (lambda x: -typed(pt.exp, [x], "float64", [4]).repeat(1)[:], "declared with shape|became"),
        (lambda x: x > 0, "dtype float64 became bool"),
    ],
)
def test_the_verifier_names_the_rule_that_broke_a_graph(monkeypatch, broken, fault):
    @rule("Sin", valid="Never.")
    def planted(graph, node):
        return broken(node.inputs[0])

    monkeypatch.setitem(PHASES, "stabilize", (Sweep((planted,)),))
    x = pt.dvector("x")
    with pytest.raises(VerificationError, match=f"'planted'.*({fault})"):
        rewrite([pt.sin(x)], shapes={x: (6,)})


def test_the_verifier_runs_after_each_phase(monkeypatch):
    monkeypatch.setitem(PHASES, "canonicalize", ())
    x = pt.dvector("x")
    with pytest.raises(VerificationError, match="'canonicalize'.*3 inputs"):
        rewrite([pt.mul(x, x, x)], shapes={x: (6,)})


def _calls(job):
    count = 0

    def tally(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(tally)
    try:
        job()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    ("step", "finish"),
    [
        (lambda y, x: y + x, lambda y: y),
        (lambda y, x: pt.log(1 + pt.exp(y)) * x, lambda y: y),
        (lambda y, x: pt.sin(y) * y + x.shape[0], lambda y: y[2]),
        (lambda y, x: y + pt.exp(x[0]), lambda y: y[np.array([1, 1])]),
        (lambda y, x: pt.tanh(y if y is not x else x[np.arange(90) % 30]) + 1, lambda y: y),
    ],
)
def test_work_is_linear_in_the_depth_of_the_graph(monkeypatch, step, finish):
    monkeypatch.setenv("PPL_LOGP_VERIFY", "0")

    def calls(depth):
        y = x = pt.dvector("x")
        for _ in range(depth):
            y = step(y, x)
        output, notes = finish(y), []
        count = _calls(lambda: notes.extend(lower([output], {x: placeholder((30,))}, frozenset())[2].notes))
        assert notes[0] != "Rewrites: none"
        return count

    assert calls(120) < 4.4 * calls(30)


def test_no_depth_meets_the_recursion_limit(monkeypatch):
    monkeypatch.setenv("PPL_LOGP_VERIFY", "0")
    y = x = pt.dvector("x")
    for _ in range(sys.getrecursionlimit() + 200):
        y = typed(pt.elemwise.Elemwise(ps.neg), [y], "float64", [None])
    f = ValueGradFunction(y[1] * y[1], [x], [(6,)])
    assert f(V)[0] == V[1] ** 2 and "lift_elementwise" in f.explain()
