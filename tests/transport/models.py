"""Latent normal variables in many spellings. Each function gives a predictor, for any likelihood to read."""

import numpy as np
import pytensor
import pytensor.tensor as pt

import ppl_logp as ppl

INDEX, X = np.arange(48) * 7 % 6, np.cos(np.arange(48.0))
START = ppl.Normal.dist(0.3, 2)


def scale(name="scale", **shape):
    return ppl.HalfNormal(name, **shape)


def standard(*shape, name="z"):
    return ppl.Normal(name, shape=shape)


def factor(order=3):
    return ppl.LKJCholeskyCov("factor", n=order, eta=2, sd_dist=ppl.Exponential.dist(1))[0]


def scan(*args, **options):
    return pytensor.scan(*args, **options, return_updates=False)


def slopes(effects):
    return effects[INDEX, 0] + effects[INDEX, 1] * X + effects[INDEX][:, 2] * X**2


def design(rows, columns):
    return np.random.default_rng(0).normal(size=(rows, columns))


def matern(x):
    r = abs(x[:, None] - x) / scale("length")
    return scale() ** 2 * (1 + r) * pt.exp(-r) + 1e-3 * np.eye(len(x))


def bell(x):
    return scale() ** 2 * pt.exp(-(((x[:, None] - x) / scale("length")) ** 2)) + 1e-2 * np.eye(len(x))


def neighbours(side):
    path = np.eye(side, k=1, dtype=int) + np.eye(side, k=-1, dtype=int)
    return np.kron(path, np.eye(side, dtype=int)) + np.kron(np.eye(side, dtype=int), path)


def penalty():
    b, weight, bends = ppl.Flat("b", shape=9), scale(), np.diff(np.eye(9), 2, axis=0)
    ppl.Potential("penalty", -0.5 * weight * (b @ (bends.T @ bends) @ b) + 3.5 * pt.log(weight))
    return design(30, 9) @ b


def second_order_scan():
    def step(shock, before, last, rho, pace):
        return rho[0] * last + rho[1] * before + pace * shock

    history = {"initial": pt.zeros(2, "float64"), "taps": [-2, -1]}
    fixed = [ppl.Uniform("rho", -0.5, 0.5, shape=2), scale()]
    return scan(step, sequences=[standard(20)], outputs_info=[history], non_sequences=fixed)


def scan_of_vectors():
    mixing = pt.stack([pt.ones(2, "float64"), pt.stack([0.0, ppl.Beta("damping", 2, 2)])])
    states = scan(
        lambda shock, state, mixing, root: mixing @ state + root @ shock,
        sequences=[standard(14, 2)],
        outputs_info=[standard(2, name="first")],
        non_sequences=[mixing, factor(2)],
    )
    return states[:, 0]


def scan_with_a_fixed_slope():
    level, _ = scan(
        lambda shock, level, slope, pace: (level + slope + pace * shock, slope),
        sequences=[standard(30)],
        outputs_info=[standard(name="first"), standard(name="slope")],
        non_sequences=[scale()],
    )
    return level


def two_sums(is_centred=True):
    if is_centred:
        a = ppl.ZeroSumNormal("a", scale(), shape=40)
    else:
        a = ppl.Deterministic("a", scale() * ppl.ZeroSumNormal("z", shape=40))
    b = ppl.ZeroSumNormal("b", shape=35)
    return standard(name="mean") + a[np.arange(90) % 40] + scale("other") * b[np.arange(90) * 3 % 35]


def nested():
    top = ppl.Normal("top", standard(name="mean"), scale(), shape=2)
    return ppl.Normal("low", top[[0, 0, 0, 1, 1, 1]], scale("other"), shape=6)[INDEX]


SORTED, SHUFFLED = np.linspace(0, 5, 20) ** 1.2, np.arange(20.0) * 7 % 20 / 4
ORDER = np.argsort(SHUFFLED)

#: For each, the words in which its layer is described.
SPELLINGS = {
    "centred": (lambda: ppl.Normal("a", 1.5, scale(), shape=6)[INDEX], "diagonal"),
    "by precision": (lambda: ppl.Normal("a", standard(name="mean"), tau=scale(), shape=6)[INDEX], "sparse"),
    "scaled after the index": (lambda: standard(6)[INDEX] * scale() * X, "diagonal"),
    "a bounded location": (
        lambda: scale("floor") + X * standard(name="b") + (standard(6) / scale())[INDEX],
        "sparse",
    ),
    "a curved location": (lambda: ppl.Normal("a", pt.sin(standard(name="b") * X), 1 + scale()), "diagonal"),
    "far from zero": (
        lambda: ppl.Normal("a", ppl.Normal("mean", 0, 1e3), scale(), shape=6)[INDEX] - 500,
        "sparse",
    ),
    "nested": (nested, "sparse"),
    "crossed": (
        lambda: scale() * standard(9)[:, None] + ppl.Normal("b", 0, scale("other"), shape=7),
        "order 16",
    ),
    "factor on the right": (lambda: slopes(standard(3, name="mean") + standard(6, 3) @ factor().T), "sparse"),
    "factor on the left": (lambda: slopes((factor() @ standard(3, 6)).T), "sparse"),
    "einsum": (lambda: slopes(pt.einsum("kl,jl->jk", factor(), standard(6, 3))), "sparse"),
    "correlations": (
        lambda: slopes(standard(6, 3) @ ppl.LKJCorr("c", n=3, eta=2).T * scale(shape=3)),
        "sparse",
    ),
    "centred vectors": (
        lambda: slopes(ppl.MvNormal("u", standard(3), chol=factor(5)[:3, :3], shape=(6, 3))),
        "sparse",
    ),
    "long centred vectors": (lambda: ppl.MvNormal("u", 0, chol=factor(5), shape=(3, 5)), "sparse"),
    "walk": (
        lambda: ppl.GaussianRandomWalk("u", standard(), scale(), init_dist=START, shape=(2, 15)),
        "sparse",
    ),
    "autoregression": (lambda: ppl.AR("u", 0.3 * standard(3), scale(), init_dist=START, shape=25), "sparse"),
    "short sum": (lambda: (scale() * standard(5)).cumsum(), "dense"),
    "sum of steps": (lambda: standard(name="first") + scale() * standard(30).cumsum(), "1 recursion"),
    "sum from zero": (lambda: pt.concatenate([[0.0], scale() * standard(20)]).cumsum(), "1 recursion"),
    "sum of sums": (
        lambda: (scale() * standard(16).cumsum() + scale("other") * standard(16, name="e")).cumsum(),
        "2 recursion",
    ),
    "sum of vectors": (lambda: (standard(14, 3) @ factor().T).cumsum(axis=0), "1 recursion"),
    "second-order scan": (second_order_scan, "1 recursion"),
    "scan of vectors": (scan_of_vectors, "1 recursion"),
    "scan with a fixed slope": (scan_with_a_fixed_slope, "1 recursion"),
    "basis": (lambda: design(40, 12) @ (pt.exp(-scale() * np.arange(12) / 6) * standard(12)), "dense"),
    "basis that varies": (lambda: pt.sin(design(60, 14) * scale()) @ standard(14), "dense"),
    "two matrices that vary": (
        lambda: pt.sin(design(30, 20) * scale("w")) @ (pt.cos(design(20, 20) * scale()) @ standard(20)),
        "dense",
    ),
    "penalty": (penalty, "dense"),
    "areas": (
        lambda: standard(name="mean") + ppl.ICAR("u", W=neighbours(7), sigma=scale(), zero_sum_stdev=0.01),
        "1 long sum",
    ),
    "areas and noise": (
        lambda: scale() * ppl.ICAR("u", W=neighbours(6), zero_sum_stdev=0.01) + scale("other") * standard(36),
        "1 long sum",
    ),
    "zero sums": (two_sums, "2 long sum"),
    "non-centred zero sums": (lambda: two_sums(False), "2 long sum"),
    "more variables than rows": (
        lambda: standard(name="mean") + design(6, 20) @ (scale(shape=20) * standard(20)),
        "their 6 rows",
    ),
    "centred, with few rows": (lambda: design(6, 20) @ ppl.Normal("b", 0.5, scale(shape=20)), "their 6 rows"),
    "process": (
        lambda: standard(name="mean") + pt.linalg.cholesky(bell(SHUFFLED)) @ standard(20),
        "by a dense",
    ),
    "centred process": (
        lambda: ppl.MvNormal("f", standard() * SORTED, bell(SHUFFLED))[INDEX * 3],
        "by a dense",
    ),
    "Matérn process": (lambda: (pt.linalg.cholesky(matern(SORTED)) @ standard(20))[INDEX * 2] * X, "Kalman"),
    "Matérn process, sorted": (
        lambda: (pt.linalg.cholesky(matern(SHUFFLED[ORDER])) @ standard(20)[ORDER])[np.argsort(ORDER)],
        "Kalman",
    ),
    "centred Matérn process": (lambda: ppl.MvNormal("f", 0.5, matern(SHUFFLED)), "Kalman"),
    "differences of a process": (
        lambda: pt.diff(pt.linalg.cholesky(matern(SORTED)) @ standard(20)),
        "dense factor of",
    ),
    "process with wide normals": (
        lambda: pt.linalg.cholesky(bell(SORTED)) @ ppl.Normal("z", 1, 2, shape=20),
        "dense factor",
    ),
    "process and groups": (
        lambda: (
            (pt.linalg.cholesky(bell(SORTED)) @ standard(20))[np.arange(48) % 20]
            + ppl.Normal("a", 0, scale("s"), shape=6)[INDEX]
        ),
        "order 26",
    ),
}


def build(name, likelihood):
    """With a "normal" likelihood, or with "counts"."""
    with ppl.Model() as model:
        predictor = SPELLINGS[name][0]()
        shape = ppl.compiler.infer_shapes([predictor], {x: x.type.shape for x in model.free_RVs})[0]
        y = np.random.default_rng(1).poisson(2, shape)
        if likelihood == "normal":
            ppl.Normal("y", predictor, ppl.HalfNormal("noise"), observed=y)
        else:
            ppl.Binomial("y", 12, logit_p=predictor / 4, observed=y)
    return model
