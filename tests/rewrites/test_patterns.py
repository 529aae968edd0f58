"""The pattern matcher of the tensor IR."""

import numpy as np
import pytest

from ppl_logp.compiler.linalg.cholesky import Cholesky, cholesky
from ppl_logp.compiler.tensor.elementwise import f, select
from ppl_logp.compiler.tensor.node import placeholder
from ppl_logp.compiler.tensor.reductions import Reduce, reduce, sum_of
from ppl_logp.compiler.tensor.views import constant, is_data, transpose
from ppl_logp.compiler.transformations.patterns import apply_rules, capture, like, operation, result, rule

X, Y, DATA = placeholder((3,)), placeholder((3,)), constant(np.arange(3.0))
a, b = capture("a"), capture("b")


def test_only_commutative_functions_match_in_either_order():
    assert list((a + b).matches(X + Y)) == [{"a": X, "b": Y}, {"a": Y, "b": X}]
    assert list((a - b).matches(X - Y)) == [{"a": X, "b": Y}]
    assert (like.exp(a) / b).match(X / f.exp(Y)) is None
    assert (a * b).match(X + Y) is None


def test_a_name_stands_for_one_node_and_the_search_goes_back_to_find_it():
    pattern = (a + b) * like.exp(a)
    assert pattern.match(f.exp(Y) * (X + Y)) == {"a": Y, "b": X}
    assert pattern.match(f.exp(-Y) * (X + Y)) is None


def test_conditions_numbers_and_alternatives():
    known = capture("k", is_data)
    assert list((known * a).tuples(X * DATA, "a", "k")) == [[X, DATA]]
    assert (known * a).match(X * Y) is None
    rejection = like.select(a, b, -np.inf) | like.select(a, -np.inf, b)
    assert rejection.match(select(X > 0, -np.inf, Y)) == {"a": X > 0, "b": Y}
    assert rejection.match(select(X > 0, 0.0, Y)) is None


def test_settings_and_routines():
    total = operation(Reduce, a, name="add")
    assert total.match(sum_of(X, keepdims=True)) == {"a": X}
    assert total.match(reduce("max", X, keepdims=True)) is None
    upper = cholesky(placeholder((20, 20)), lower=False)
    assert result(Cholesky, a, n=20).named("u").match(upper)["u"] is upper
    assert result(Cholesky, a).match(transpose(upper)) is None


def test_rules_apply_from_the_inputs_and_may_pass():
    @rule(like.log(like.exp(a)), valid="Always.")
    def log_exp(node, a):
        return a

    @rule(a * b, valid="Where the first is X.")
    def second_factor(node, a, b):
        return b if a is X else None

    nested = f.log(f.log(f.exp(f.exp(Y * X))))
    assert apply_rules([nested, Y * DATA], [log_exp, second_factor]) == [Y, Y * DATA]


def test_a_rule_that_changes_the_shape_is_caught():
    with pytest.raises(AssertionError):
        apply_rules([f.exp(X)], [rule(like.exp(a), valid="Never.")(lambda node, a: sum_of(a))])
