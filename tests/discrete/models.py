"""Small models with free discrete variables. Each gives the values to enumerate, by name."""

import numpy as np
import pytensor
import pytensor.tensor as pt

import ppl_logp as pm

Y = np.array([-1.2, 0.3, 2.2, 0.9, -0.4, 1.7, 0.1, -2.0, 1.1, 0.6, 2.8, -0.7])
SUMMED, STEPPED = {}, {}


def summed(route):
    return lambda build: SUMMED.setdefault(build.__name__, (build, route))[0]


def stepped(route):
    """Summed out too while it is this small, but with `marginalize=False` it takes this route."""
    return lambda build: STEPPED.setdefault(build.__name__, (build, route))[0]


def built(build):
    with pm.Model() as model:
        values = build()
    return model, values


@summed("a sum over 3")
def mixture():
    z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=5)
    pm.Normal("y", pm.Normal("mu", shape=3)[z], pm.HalfNormal("sigma", shape=3)[z], observed=Y[:5])
    return {"z": range(3)}


@summed("a sum over 3")
def weights_by_row():
    z = pm.Categorical("z", logit_p=pm.Normal("b", shape=(2, 3)).T.dot(np.stack([Y[:4], Y[4:8]])).T)
    pm.Normal("y", pm.Normal("mu", shape=(4, 3))[np.arange(4), z], observed=Y[:4])
    return {"z": range(3)}


@summed("a sum over 3")
def one_hot_by_comparison():
    z = pm.Categorical("z", [0.2, 0.5, 0.3], shape=4)
    pm.Normal("y", pt.eq(z[:, None], np.arange(3)) @ pm.Normal("mu", shape=3), observed=Y[:4])
    return {"z": range(3)}


@summed("a sum over 2")
def label_of_a_group():
    z = pm.Bernoulli("z", pm.Beta("p", 2, 2), shape=5)  # The last group has no rows.
    pm.Normal("y", pm.Normal("a") + pm.Normal("b") * z[[0, 0, 0, 0, 0, 0, 0, 1, 2, 2, 3, 0]], observed=Y)
    return {"z": range(2)}


@summed("a sum over 4")
def impossible_states():
    """The fourth has no prior mass and no mean, and the third's scale is not valid."""
    z = pm.Categorical("z", [0.3, 0.3, 0.4, 0.0], shape=4)
    pm.Normal("y", pm.Normal("mu", shape=3)[z], pm.HalfNormal("s") * (2 - z), observed=Y[:4])
    return {"z": range(4)}


@summed("a sum over 2")
def occupancy():
    z = pm.Bernoulli("z", logit_p=pm.Normal("a") + Y[:4], shape=4)
    seen = np.array([[0, 0, 0], [1, 0, 0], [0, 0, 0], [1, 1, 0]])
    pm.Bernoulli("y", z[:, None] * pm.math.sigmoid(pm.Normal("b") + Y.reshape(4, 3)), observed=seen)
    return {"z": range(2)}


@summed("a sum over 4")
def support_off_zero():
    """The label is an index, from the end too, and a number."""
    z = pm.DiscreteUniform("z", [-2, 0, -1], [1, 2, 2])
    mu = pm.Normal("mu", shape=3)
    pm.Normal("y", mu[z] + 0.3 * z * pm.Normal("slope"), pt.exp(0.2 * z), observed=Y[:3])
    return {"z": range(-3, 4)}


@summed("a sum over")
def unequal_supports():
    z = pm.Binomial("z", [1, 3, 20], pm.Beta("p", 2, 2))
    pm.Normal("y", z * pm.Normal("b"), observed=Y[:3])
    return {"z": range(21)}


@summed("a sum over")
def broadcast_rows_and_columns():
    rows, columns = (
        pm.Bernoulli("rows", 0.4, shape=(3, 1)),
        pm.Categorical("columns", [0.2, 0.3, 0.5], shape=2),
    )
    pm.Normal("y", pm.Normal("mu", shape=(2, 3))[rows, columns], observed=Y[:6].reshape(3, 2))
    return {"rows": range(2), "columns": range(3)}


@summed("a sum over")
def network():
    """Labels that depend on each other, as in a small Bayesian network."""
    cloudy = pm.Bernoulli("cloudy", pm.Beta("p", 2, 2), shape=2)
    rain = pm.Bernoulli("rain", pt.switch(cloudy, 0.8, 0.1))
    sprinkler = pm.Bernoulli("sprinkler", pt.as_tensor([0.5, 0.0])[cloudy])
    pm.Bernoulli("wet", logit_p=pm.Normal("b", shape=2).dot(pt.stack([rain, sprinkler])), observed=[1, 0])
    return dict.fromkeys(["cloudy", "rain", "sprinkler"], range(2))


@summed("a sum over")
def bound_by_another():
    n = pm.DiscreteUniform("n", 1, 5)
    k = pm.Binomial("k", n, pm.Beta("p", 2, 2), shape=2)
    pm.Normal("y", pm.Normal("mu", shape=6)[n - k], observed=Y[:2])
    return {"n": range(7), "k": range(6)}


@summed("a sum over")
def nested_clusters():
    group, item = pm.Bernoulli("group", 0.5, shape=2), pm.Bernoulli("item", 0.3, shape=4)
    pm.Normal("y", pm.Normal("mu", shape=2)[group][item], observed=Y[:4])
    return {"group": range(2), "item": range(2)}


@summed("a sum over")
def choice_of_model():
    """Under a factorisation and a scan, which mix their elements."""
    k, scale = pm.Categorical("k", [0.5, 0.3, 0.2]), pm.HalfNormal("scale")
    near = np.exp(-abs(np.arange(4.0)[:, None] - np.arange(4)))
    mean = pytensor.scan(
        lambda x, a: a * x + 0.1, outputs_info=[scale], non_sequences=0.3 * k, n_steps=4, return_updates=False
    )
    pm.MvNormal("y", mean, cov=scale * near ** (1 + k), observed=Y[:4])
    return {"k": range(3)}


@summed("a sum over")
def stacked_scalars():
    a, b = pm.Bernoulli("a", 0.3), pm.DiscreteUniform("b", 2, 4)
    mu = pt.concatenate([pt.stack([a, b]) * pm.Normal("scale"), pm.Normal("rest", shape=2)])
    pm.Normal("y", mu, observed=Y[:4])
    pm.Potential("push", -0.2 * pt.zeros(3)[[0, 0, 2]].inc(pt.stack([a, b, a]))[0] ** 2)
    return {"a": range(2), "b": range(2, 5)}


@summed("a sum over")
def sizes_of_clusters():
    z = pm.Categorical("z", [0.3, 0.3, 0.4], shape=4)
    pm.Potential("crowding", -pm.HalfNormal("b") * pt.zeros(3)[z].inc(1.0) ** 2)
    return {"z": range(3)}


@summed("a sum over")
def counts_that_add_up():
    z = pm.Multinomial("z", 3, pm.Dirichlet("w", np.ones(3)))
    pm.Normal("y", z, 0.8, observed=Y[:3])
    return {"z": range(4)}


@summed("a sum over")
def composite_families():
    a = pm.ZeroInflatedBinomial("a", 0.7, 3, pm.Beta("p", 2, 2))
    b = pm.Truncated("b", pm.Poisson.dist(pm.HalfNormal("mu")), lower=1, upper=4)
    c = pm.OrderedLogistic("c", pm.Normal("eta"), [-1.0, 1.0], compute_p=False)
    d = pm.HyperGeometric("d", 10, 7, 5)
    e = pm.BetaBinomial("e", n=2, alpha=1.5, beta=2.0)
    pm.Normal("y", pt.stack([a, b, c, d, e]), observed=Y[:5] + 2)
    return {"a": range(4), "b": range(6), "c": range(3), "d": range(6), "e": range(3)}


# ---- change points

COUNTS = np.array([4, 6, 3, 5, 4, 7, 2, 1, 0, 2, 1, 1, 3, 0, 1, 2])
TIME = np.arange(16)


def _rates(count=2):
    return pm.Exponential("rate", 0.5, shape=count)


@summed("running sums")
def change_point():
    rate, when = _rates(), pm.DiscreteUniform("when", 1850, 1865)
    pm.Poisson("y", pm.math.switch(when >= 1850 + TIME, rate[0], rate[1]), observed=COUNTS)
    return {"when": range(1849, 1867)}


@summed("running sums")
def change_by_arithmetic():
    """In shuffled rows, with a gap from the label, and a row that one side cannot explain."""
    time, when = np.random.default_rng(0).permutation(TIME) / 2, pm.DiscreteUniform("when", -3, 20)
    is_after = (2 * time - when > 0.5).astype("float64")
    pm.Poisson(
        "y", is_after * _rates(1)[0] + (1 - is_after) * 2.0 * (time != 5), observed=COUNTS + (time == 5)
    )
    return {"when": range(-3, 21)}


@summed("running sums")
def change_picked_from_dates():
    dates = np.cumsum(COUNTS + 0.5)
    when = pm.Categorical("when", pm.Dirichlet("w", np.ones(16)))
    pm.Poisson("y", _rates()[(dates >= pt.as_tensor(dates)[when]).astype("int64")], observed=COUNTS)
    return {"when": range(16)}


@summed("running sums")
def window_after_a_change():
    rate, when = _rates(), pm.DiscreteUniform("when", 0, 15)
    pm.Poisson("y", pt.switch((when <= TIME) & (when + 4 > TIME), rate[0], rate[1]), observed=COUNTS)
    return {"when": range(16)}


@summed("running sums")
def change_in_each_series():
    rate, when = _rates(), pm.DiscreteUniform("when", 0, 15, shape=(2, 1))
    pm.Poisson("y", pt.switch(when > TIME, rate[0], rate[1]), observed=[COUNTS, COUNTS[::-1]])
    return {"when": range(16)}


@summed("running sums")
@stepped("exact draws given the rest")
def two_changes():
    first = pm.DiscreteUniform("first", 0, 15)
    second = pm.DiscreteUniform("second", first, 15)
    pm.Poisson("y", _rates(3)[(first <= TIME) * 1 + (second <= TIME)], observed=COUNTS)
    return {"first": range(16), "second": range(16)}


@summed("a sum over 16")
def broken_stick():
    when = pm.DiscreteUniform("when", 0, 15)
    pm.Poisson(
        "y", pt.exp(pm.Normal("a") + 0.2 * pm.Normal("b") * pt.maximum(TIME - when, 0)), observed=COUNTS
    )
    return {"when": range(16)}


# ---- counts with no bound


@summed("as many more")
@stepped("exact draws given the rest")
def n_mixture():
    n = pm.Poisson("n", pm.Gamma("rate", 6, 1), shape=2)
    pm.Binomial("y", n[:, None], pm.Beta("p", 2, 2), observed=[[2, 4, 3], [0, 0, 1]])
    return {"n": range(40)}


@summed("as many more")
def count_beside_a_label():
    present, n = (
        pm.Bernoulli("present", 0.6),
        pm.NegativeBinomial("n", mu=40 * pm.LogNormal("mu", 0, 0.1), alpha=3.0, initval=0),
    )
    pm.Poisson("y", 0.5 + 0.02 * n * present, observed=[1, 3])
    return {"present": range(2), "n": range(1500)}


@summed("as many more")
def count_far_from_zero():
    n = pm.Geometric("n", 1e-3 * pm.Beta("p", 2, 2), initval=1)
    pm.Normal("y", n, pm.HalfNormal("sigma", 30), observed=[2500.0, 2510.0])
    return {"n": range(2300, 2700)}


@summed("as many more")
def count_with_two_modes():
    """Between them the weights fall far below rounding."""
    rate = pm.LogNormal("rate", 0, 0.1)
    n = pm.Mixture("n", [0.5, 0.5], [pm.Poisson.dist(3 * rate), pm.Poisson.dist(700 + rate)], initval=2)
    pm.Normal("y", n, 400.0, observed=300.0)
    return {"n": range(1100)}


# ---- chains


def _transitions(size, *batch):
    return pm.Dirichlet("P", np.ones(size), shape=(*batch, size, size))


def _start(size):
    return pm.Categorical.dist(np.arange(1, size + 1) / (size * (size + 1) / 2))


@summed("forward algorithm")
@stepped("exact draws given the rest")
def hidden_markov():
    z = pm.DiscreteMarkovChain("z", P=_transitions(2), init_dist=_start(2), shape=10)
    pm.Normal("y", pm.Normal("mu", shape=2)[z], observed=Y[:10])
    return {"z": range(2)}


@summed("forward algorithm")
def left_to_right():
    """Its evidence would underflow, and most moves are impossible."""
    stay = pm.Beta("stay", 2, 2)
    z = pm.DiscreteMarkovChain(
        "z", P=pt.stack([pt.stack([stay, 1 - stay]), [0.0, 1.0]]), init_dist=_start(2), shape=12
    )
    pm.Normal("y", z + pm.Normal("mu", 0, 0.1), 0.02, observed=[1, 0, 0, 0, 0, 0.5, 1, 0, 1, 1, 1, 1])
    return {"z": range(2)}


@summed("forward algorithm")
def moves_that_change():
    logits = pm.Normal("b", shape=(2, 2)) * Y[:9, None, None]
    z = pm.DiscreteMarkovChain("z", logit_P=logits, init_dist=_start(2), time_varying_P=True)
    pm.Poisson("y", _rates()[z], observed=COUNTS[:10])
    return {"z": range(2)}


@summed("forward algorithm")
def second_order():
    P = pm.Dirichlet("P", np.ones(2), shape=(2, 2, 2))
    z = pm.DiscreteMarkovChain("z", P=P, init_dist=pm.Bernoulli.dist(0.3), n_lags=2, shape=15)
    pm.Poisson("y", _rates()[z], observed=COUNTS[:15])
    return {"z": range(2)}


@summed("a sum over 2")
def short_chains_in_a_batch():
    z = pm.DiscreteMarkovChain("z", P=_transitions(2, 3), init_dist=_start(2), shape=(3, 4))
    pm.Normal("y", pm.Normal("mu", shape=2)[z], observed=Y.reshape(3, 4))
    return {"z": range(2)}


@summed("forward algorithm")
def chain_by_a_python_loop():
    stay, states = pm.Beta("stay", 2, 2), [pm.Bernoulli("z0", 0.5)]
    for k in range(1, 10):
        states.append(pm.Bernoulli(f"z{k}", pt.switch(states[-1], stay, 0.2)))
    pm.Normal("y", pt.stack(states), observed=Y[:10])
    return {f"z{k}": range(2) for k in range(10)}


@summed("a sum over")
def chain_under_one_label():
    z, kind = pm.Bernoulli("z", 0.5, shape=10), pm.Categorical("kind", [0.3, 0.3, 0.4])
    pm.Potential("bonds", pm.Normal("bond", shape=3)[kind] * pt.eq(z[1:], z[:-1]))
    pm.Normal("y", z, observed=Y[:10])
    return {"z": range(2), "kind": range(3)}


# ---- gaps


@summed("a sum over 2")
def gaps_in_a_predictor():
    x = pm.Bernoulli("x", pm.Beta("p", 2, 2), observed=[1, np.nan, 0, 0, np.nan, 1, np.nan, 1])
    design = pt.stack([pt.ones(8), x, Y[4:]], axis=1)
    pm.Normal("y", design @ pm.Normal("b", shape=3), observed=Y[:8])
    return {"x_unobserved": range(2)}


@summed("a sum over 3")
def gaps_in_a_chain():
    seen = [0, 1, np.nan, np.nan, 2, np.nan, 0, np.nan]
    pm.DiscreteMarkovChain("x", P=_transitions(3), init_dist=_start(3), observed=seen)
    return {"x_unobserved": range(3)}


@summed("only drawn")
def gaps_in_a_response():
    pm.Poisson("y", pt.exp(pm.Normal("a") + 0.3 * Y[:5]), observed=[1, np.nan, 3, np.nan, 0])
    return {"y_unobserved": range(30)}


@summed("only drawn")
def unread_parent_and_child():
    n = pm.Poisson("n", pm.HalfNormal("mu"))
    pm.Binomial("k", n, 0.4)
    return {"n": range(25), "k": range(25)}


@summed("a sum over 2")
def topics():
    """Rows of a table that a label picks, of which the data pick one element."""
    z = pm.Categorical("z", pm.Dirichlet("shares", np.ones((2, 2)))[[0, 0, 0, 1]])
    words = pm.Dirichlet("words", np.ones((2, 7)))
    pm.Categorical("w", words[z], observed=[0, 6, 3, 3])
    pm.Categorical("v", logit_p=pm.Normal("raters", shape=(3, 2, 8))[[2, 0, 2, 1], z], observed=[7, 0, 1, 1])
    return {"z": range(2)}


@summed("a sum over 7")
def many_categories():
    z = pm.Categorical("z", pm.Dirichlet("shares", np.ones((2, 7)))[[0, 1, 0]])
    pm.Normal("y", pm.Normal("mu", shape=7)[z], observed=Y[:3])
    pm.Normal("x", pm.Categorical("next", pm.Dirichlet("moves", np.ones((7, 7)))[z[:1]]), observed=Y[2:3])
    return {"z": range(7), "next": range(-1, 7)}


@summed("a sum over 3")
def latent_classes():
    z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=3)
    pm.Bernoulli("y", pm.Beta("agrees", 2, 2, shape=(3, 8))[z], observed=np.tile(Y, 2).reshape(3, 8) > 0)
    return {"z": range(3)}


# ---- too dense to sum, but for their size

DESIGN = np.random.default_rng(0).normal(size=(12, 9))


@stepped("Gibbs updates among all 2")
def spike_and_slab():
    z = pm.Bernoulli("z", pm.Beta("p", 2, 2), shape=9)
    design = np.tile(DESIGN, (10, 1)) / 3
    pm.Normal("y", design @ (z * pm.Normal("b", shape=9)), 3.0, observed=np.tile(Y, 10))
    return {"z": range(2)}


@stepped("Gibbs updates among all 2")
def sums_within_sums():
    """A sparse design, a second layer, a prior on the total, and neighbours."""
    z = pm.Bernoulli("z", 0.4, shape=9)
    hidden = pt.tanh((DESIGN * (DESIGN > -0.2)) @ z)
    pm.Normal("y", np.tile(DESIGN.T, (20, 1)) @ hidden * pm.Normal("b"), 9.0, observed=np.tile(Y, 15))
    pm.Potential("few", -0.1 * (z.sum() - 3) ** 2)
    pm.Potential("smooth", 0.5 * pt.eq(z[1:], z[:-1]))
    return {"z": range(2)}


@stepped("Gibbs updates among all 2")
def rates_that_may_vanish():
    """Weights of very different sizes, whose sum must come back to zero and never fall below it."""
    z = pm.Bernoulli("z", 0.35, shape=9)
    pm.Poisson("y", np.exp(-9 * np.tile(DESIGN, (10, 1)) ** 2) @ z / 25, observed=np.zeros(120))
    return {"z": range(2)}


@stepped("Gibbs updates among all 2")
def causes_that_never_fail():
    z, works = pm.Bernoulli("z", 0.3, shape=9), np.where(DESIGN > 1, 1.0, 0.1)
    fails = pt.exp(pt.log1p(-z * np.tile(works, (10, 1))).sum(axis=1))
    pm.Bernoulli("y", 0.5 + 0.02 * fails, observed=np.ones(120))
    return {"z": range(2)}


@stepped("Gibbs updates among all 3")
def block_model():
    z, (one, other) = pm.Categorical("z", [0.5, 0.5, 0.0], shape=11), np.triu_indices(11, 1)
    linked = (one * other + one) % 3 == 0
    pm.Bernoulli("y", logit_p=pm.Normal("affinity", shape=(3, 3))[z[one], z[other]], observed=linked)
    return {"z": range(2)}


@stepped("a random window")
def counts_in_one_total():
    z = pm.Poisson("z", pm.HalfNormal("mu") + 2, shape=2)
    pm.Potential("odd", 0.3 * (z.sum() % 2))
    pm.Normal("y", z.sum(), observed=6.5)
    return {"z": range(22)}


@stepped("each element")
def three_changes():
    when = pm.DiscreteUniform("when", 0, 79, shape=3)
    pm.Potential("near", pt.switch(pt.all(abs(when - np.array([10, 40, 70])) < 5), 0.0, -np.inf))
    regime = (np.arange(80)[:, None] >= when).sum(axis=1)
    pm.Poisson("y", _rates(4)[regime], observed=np.tile(COUNTS, 5))
    return {"when": [*range(6, 15), *range(36, 45), *range(66, 75)]}
