"""Likelihoods of many kinds, each with the rule that should reduce it."""

import numpy as np
import pytensor.tensor as pt

import ppl_logp as ppl

CASES = {}


def case(rule):
    def register(build):
        CASES[build.__name__] = (build, rule)
        return build

    return register


class Data:
    """Columns of every kind, and parameters to go with them."""

    def __init__(self, rows, seed=0):
        self.n, self.rng = rows, np.random.default_rng(seed)
        self.x, self.y = self.rng.normal(size=(2, rows))
        self.X = self.rng.normal(size=(rows, 6))
        self.positive = self.rng.gamma(3.0, size=rows)
        self.counts = self.rng.poisson(2.0, rows)
        self.flag, self.outcome = self.rng.integers(2, size=(2, rows))
        self.g, self.h, self.k = (self.rng.integers(levels, size=rows) for levels in (30, 7, 3))

    def effect(self, name, index, *shape):
        return ppl.Normal(name, shape=(index.max() + 1, *shape))[index]

    def few(self):
        """A linear predictor with 60 distinct rows."""
        return ppl.Normal("c") + self.effect("a", self.g) + ppl.Normal("b") * self.flag

    def gaussian(self, mu, **scale):
        ppl.Normal("y", mu, observed=self.y, **(scale or {"sigma": ppl.HalfNormal("sigma")}))


def build_case(name, rows=3000, seed=0, **options):
    with ppl.Model(**options) as model:
        CASES[name][0](Data(rows, seed))
    return model


# Linear means, however they are spelled


@case("gaussian_qr")
def dot(d):
    d.gaussian(ppl.Normal("c") + pt.dot(d.X, ppl.Normal("b", shape=6)))


@case("gaussian_qr")
def vector_at_matrix(d):
    d.gaussian(ppl.Normal("b", shape=6) @ d.X.T)


@case("gaussian_qr")
def column_vector(d):
    d.gaussian((d.X @ ppl.Normal("b", shape=(6, 1))).ravel())


@case("gaussian_qr")
def summed_product(d):
    d.gaussian((d.X * ppl.Normal("b", shape=6)).sum(1))


@case("gaussian_qr")
def wide_summed_product(d):
    wide = d.rng.normal(size=(40, d.n))
    d.gaussian((ppl.HalfNormal("s") * wide * ppl.Normal("b", shape=(40, 1))).sum(0))


@case("gaussian_qr")
def sum_of_products(d):
    b = ppl.Normal("b", shape=6)
    d.gaussian(sum(b[k] * d.X[:, k] for k in range(6)) - b[0] * b[1] * d.x / 3 + d.positive)


@case("gaussian_qr")
def scaled_matrix(d):
    d.gaussian((d.X * ppl.HalfNormal("s", shape=6)) @ ppl.Normal("b", shape=6))


@case("gaussian_qr")
def stacked_columns(d):
    a, b = ppl.Normal("a"), ppl.Normal("b")
    d.gaussian(pt.stack([a * d.x, b * d.positive, a * b * d.flag], axis=1).sum(1))


@case("gaussian_qr")
def product_of_sums(d):
    b = ppl.Normal("b", shape=4)
    d.gaussian((b[0] + b[1] * d.x) * (b[2] - pt.exp(b[3]) * d.positive))


@case("gaussian_qr")
def shifted_predictor(d):
    d.gaussian(ppl.Normal("b") * (d.x - ppl.Normal("centre")) ** 1)


@case("gaussian_qr")
def mean_chosen_by_data(d):
    d.gaussian(pt.switch(d.x > 0, ppl.Normal("a") * d.x, ppl.Normal("b") + d.effect("c", d.h)))


@case("gaussian_qr")
def mean_alone(d):
    d.gaussian(ppl.Normal("mu"))


@case("gaussian_qr")
def scale_alone(d):
    d.gaussian(0.0)


@case("gaussian_qr")
def curve_at_few_doses(d):
    d.gaussian(ppl.Normal("top") * pt.exp(-ppl.HalfNormal("rate") * (0.3 * d.h)))


@case("gaussian_qr")
def log_normal(d):
    ppl.LogNormal("y", d.X @ ppl.Normal("b", shape=6), ppl.HalfNormal("sigma"), observed=d.positive)


@case("gaussian_qr")
def potential_of_residuals(d):
    residual = d.y - d.X @ ppl.Normal("b", shape=6)
    ppl.Potential("y", -ppl.HalfNormal("tau") * pt.dot(residual, residual))


# Groups


@case("gaussian_qr")
def random_intercepts(d):
    d.gaussian(ppl.Normal("c") + d.effect("a", d.g) + d.X @ ppl.Normal("b", shape=6))


@case("gaussian_qr")
def random_slopes(d):
    d.gaussian(d.effect("a", d.g) + (ppl.Normal("c") + d.effect("b", d.g)) * d.x)


@case("gaussian_qr")
def matrix_of_slopes(d):
    d.gaussian((d.X * d.effect("b", d.g, 6)).sum(-1))


@case("gaussian_qr")
def columns_of_effects(d):
    b = ppl.Normal("b", shape=(30, 2))
    d.gaussian(b[d.g, 0] + b[d.g, 1] * d.x)


@case("gaussian_qr")
def crossed_effects(d):
    d.gaussian(d.effect("a", d.g) + d.effect("b", d.h) * d.x + d.effect("c", d.k))


@case("gaussian_qr")
def nested_effects(d):
    d.gaussian(d.effect("a", d.g) + d.effect("b", d.g // 4) + ppl.Normal("c") * d.x)


@case("gaussian_qr")
def table_of_cells(d):
    d.gaussian(ppl.Normal("a", shape=(30, 7))[d.g, d.h])


@case("gaussian_qr")
def differences_of_effects(d):
    skill = ppl.Normal("skill", shape=30)
    d.gaussian(skill[d.g] - skill[d.rng.permutation(d.g)])


@case("gaussian_qr")
def group_times_regression(d):
    d.gaussian(d.effect("a", d.h) * (d.X @ ppl.Normal("b", shape=6)))


# Scales


@case("gaussian_qr")
def precision(d):
    d.gaussian(d.X @ ppl.Normal("b", shape=6), tau=ppl.HalfNormal("tau"))


@case("gaussian_qr")
def known_scales(d):
    d.gaussian(d.effect("a", d.g) + ppl.Normal("b") * d.x, sigma=d.positive)


@case("gaussian_qr")
def known_relative_scales(d):
    d.gaussian(d.X @ ppl.Normal("b", shape=6), sigma=ppl.HalfNormal("sigma") / np.sqrt(d.positive))


@case("gaussian_qr")
def known_relative_precisions(d):
    d.gaussian(d.X @ ppl.Normal("b", shape=6), tau=ppl.HalfNormal("tau") * d.positive)


@case("gaussian_qr")
def scale_by_group(d):
    d.gaussian(d.effect("a", d.g) + ppl.Normal("b") * d.x, sigma=ppl.HalfNormal("sigma", shape=30)[d.g])


@case("gaussian_qr")
def scale_by_another_group(d):
    d.gaussian(d.effect("a", d.g) + d.X @ ppl.Normal("b", shape=6), sigma=pt.exp(d.effect("s", d.k)))


@case("gaussian_qr")
def weighted_rows(d):
    density = ppl.logp(ppl.Normal.dist(d.X @ ppl.Normal("b", shape=6), ppl.HalfNormal("sigma")), d.y)
    ppl.Potential("y", d.positive * density)


@case("gaussian_qr")
def censored(d):
    latent = ppl.Normal.dist(d.effect("a", d.g) + ppl.Normal("b") * d.x, ppl.HalfNormal("sigma"))
    ppl.Censored("y", latent, lower=-1.0, upper=None, observed=np.maximum(d.y, -1.0))


# Observations with two axes


@case("gaussian_qr")
def repeated_measures(d):
    y, time = d.y.reshape(30, -1), np.linspace(0, 1, d.n // 30)
    mu = ppl.Normal("a", shape=(30, 1)) + ppl.Normal("b", shape=(30, 1)) * time
    ppl.Normal("y", mu, ppl.HalfNormal("sigma"), observed=y)


@case("gaussian_qr")
def several_responses(d):
    mu = d.X @ ppl.Normal("b", shape=(6, 3))
    ppl.Normal("y", mu, ppl.HalfNormal("sigma", shape=3), observed=d.rng.normal(size=(d.n, 3)))


@case("gaussian_qr")
def correlated_responses(d):
    chol, _, _ = ppl.LKJCholeskyCov("chol", n=3, eta=2.0, sd_dist=ppl.Exponential.dist(1.0))
    mu = ppl.Normal("c", shape=3) + d.X @ ppl.Normal("b", shape=(6, 3))
    ppl.MvNormal("y", mu, chol=chol, observed=d.rng.normal(size=(d.n, 3)))


@case("gaussian_qr")
def many_correlated_responses(d):
    factor = ppl.Normal("factor", shape=(40, 2))
    cov = factor @ factor.T + ppl.HalfNormal("noise") * np.eye(40)
    ppl.MvNormal("y", ppl.Normal("mu", shape=40), cov, observed=d.rng.normal(size=(d.n, 40)))


@case("gaussian_qr")
def responses_with_a_precision_matrix(d):
    root = ppl.Normal("root", shape=(3, 3))
    mu = d.x[:, None] * ppl.Normal("b", shape=3)
    ppl.MvNormal("y", mu, tau=root @ root.T + np.eye(3), observed=1e3 + d.X[:, :3])


@case("gaussian_qr")
def correlated_responses_in_groups(d):
    chol, _, _ = ppl.LKJCholeskyCov("chol", n=2, eta=2.0, sd_dist=ppl.Exponential.dist(1.0))
    ppl.MvNormal("y", d.effect("a", d.h, 2), chol=chol, observed=d.X[:, :2])


@case("sufficient_statistics")
def table_of_counts(d):
    ppl.Poisson("y", pt.exp(ppl.Normal("a", shape=30)), observed=d.counts.reshape(-1, 30))


# Exponential families


@case("sufficient_statistics")
def bernoulli(d):
    ppl.Bernoulli("y", logit_p=d.few(), observed=d.outcome)


@case("sufficient_statistics")
def bernoulli_by_probability(d):
    ppl.Bernoulli("y", ppl.Beta("p", 2, 2, shape=30)[d.g], observed=d.outcome)


@case("sufficient_statistics")
def binomial(d):
    ppl.Binomial("y", d.counts + d.g, logit_p=d.few(), observed=d.counts)


@case("sufficient_statistics")
def poisson(d):
    ppl.Poisson("y", pt.exp(d.few()), observed=d.counts)


@case("sufficient_statistics")
def poisson_with_offset(d):
    ppl.Poisson("y", pt.exp(d.few() + np.log(d.positive)), observed=d.counts)


@case("sufficient_statistics")
def poisson_with_exposure(d):
    ppl.Poisson("y", d.positive * pt.exp(d.few()), observed=d.counts)


@case("sufficient_statistics")
def poisson_rates(d):
    ppl.Poisson("y", ppl.Gamma("rate", 2, 1, shape=30)[d.g] * d.positive, observed=d.counts)


@case("sufficient_statistics")
def negative_binomial(d):
    ppl.NegativeBinomial("y", pt.exp(d.few()), ppl.HalfNormal("alpha"), observed=d.counts)


@case("sufficient_statistics")
def gamma(d):
    alpha = ppl.HalfNormal("alpha")
    ppl.Gamma("y", alpha, alpha / pt.exp(d.few()), observed=d.positive)


@case("sufficient_statistics")
def gamma_alone(d):
    ppl.Gamma("y", ppl.HalfNormal("alpha"), ppl.HalfNormal("beta"), observed=d.positive)


@case("sufficient_statistics")
def exponential(d):
    ppl.Exponential("y", pt.exp(d.few()), observed=d.positive)


@case("sufficient_statistics")
def beta(d):
    mean, size = pt.sigmoid(d.few()), ppl.HalfNormal("size")
    ppl.Beta("y", mean * size, (1 - mean) * size, observed=d.rng.beta(2, 3, d.n))


@case("sufficient_statistics")
def zero_inflated(d):
    ppl.ZeroInflatedPoisson("y", ppl.Beta("psi", 2, 2), pt.exp(d.few()), observed=d.counts)


@case("sufficient_statistics")
def categorical(d):
    logits = d.effect("a", d.h, 3) + d.flag[:, None] * ppl.Normal("b", shape=3)
    ppl.Categorical("y", logit_p=logits, observed=d.k)


@case("sufficient_statistics")
def categorical_by_softmax(d):
    logits = np.column_stack([d.flag, d.h]) @ ppl.Normal("b", shape=(2, 2))
    p = pt.special.softmax(pt.concatenate([pt.zeros((d.n, 1)), logits], axis=1), axis=1)
    ppl.Categorical("y", p, observed=d.k)


@case("merge_rows")
def many_labels(d):
    ppl.Categorical("y", ppl.Dirichlet("p", np.ones((3, 40)))[d.k], observed=d.g)


@case("gaussian_qr")
def mean_set_in_parts(d):
    mu, b = pt.zeros(d.n), ppl.Normal("b", shape=(3, 2))
    for k in range(3):
        mu = mu[d.k == k].set(b[k, 0] + b[k, 1] * d.x[d.k == k])
    d.gaussian(mu[d.flag == 1].inc(ppl.Normal("c") * d.positive[d.flag == 1]))


@case("gaussian_qr")
def mean_joined_from_parts(d):
    b = ppl.Normal("b", shape=(3, 2))
    d.gaussian(pt.concatenate([b[k, 0] + b[k, 1] * x for k, x in enumerate(np.array_split(d.x, 3))]))


@case("sparse_products")
def dummy_variables(d):
    design = np.column_stack([d.x, np.eye(30)[d.g][:, 1:], np.eye(7)[d.h][:, 1:]])
    ppl.Bernoulli("y", logit_p=design @ ppl.Normal("b", shape=36), observed=d.outcome)


@case("sparse_products")
def spline(d):
    basis = np.maximum(0, 1 - abs(10 * np.tanh(d.x)[:, None] - np.arange(-10, 11)))
    d.gaussian(basis @ ppl.Normal("w", shape=21))


@case("sufficient_statistics")
def multinomial(d):
    counts = d.rng.multinomial(10, [0.2, 0.3, 0.5], d.n)
    ppl.Multinomial("y", 10, ppl.Dirichlet("p", np.ones(3), shape=(7, 3))[d.h], observed=counts)


# Repeated rows of any likelihood


@case("merge_rows")
def student_t(d):
    ppl.StudentT("y", nu=ppl.Gamma("nu", 4, 1), mu=d.effect("a", d.h), sigma=1.0, observed=np.round(d.y))


@case("merge_rows")
def ordinal(d):
    ordered = ppl.distributions.transforms.ordered
    cutpoints = ppl.Normal("cutpoints", shape=2, transform=ordered, initval=[-1.0, 1.0])
    ppl.OrderedLogistic("y", d.few(), cutpoints, observed=d.k, compute_p=False)


@case("merge_rows")
def mixture(d):
    parts = ppl.Poisson.dist(ppl.HalfNormal("rate", shape=3))
    ppl.Mixture("y", ppl.Dirichlet("w", np.ones(3)), parts, observed=d.counts)


@case("merge_rows")
def repeated_matrix_rows(d):
    ppl.Laplace("y", d.X[d.g] @ ppl.Normal("b", shape=6), 1.0, observed=d.flag)


@case("merge_rows")
def dispersion_alone(d):
    mu = pt.exp(d.X @ ppl.Normal("b", shape=6))
    ppl.NegativeBinomial("y", mu, ppl.HalfNormal("alpha"), observed=d.counts)


# Rows that all differ


@case("sort_rows")
def logistic_with_groups(d):
    ppl.Bernoulli("y", logit_p=d.effect("a", d.g) + d.effect("b", d.g) * d.x, observed=d.outcome)


@case("sort_rows")
def logistic_with_small_groups(d):
    person = d.rng.permutation(d.n) // 6
    ppl.Bernoulli("y", logit_p=d.effect("a", person) + d.effect("b", person) * d.x, observed=d.outcome)


@case("sort_rows")
def robust_with_uneven_groups(d):
    person = d.rng.integers(d.n // 10, size=d.n)
    mu = d.effect("a", person) + d.effect("b", person) * d.x
    ppl.StudentT("y", nu=4, mu=mu, sigma=ppl.HalfNormal("sigma"), observed=d.y)


@case("sort_rows")
def responses_in_long_form(d):
    person, item = np.divmod(d.rng.permutation(d.n), 30)
    logit = d.effect("a", item) * (d.effect("theta", person) - d.effect("b", item))
    ppl.Bernoulli("y", logit_p=logit, observed=d.outcome)


@case("joint_gathers")
def logistic_with_crossed_groups(d):
    eta = d.effect("a", d.g) + d.effect("b", d.h) + d.effect("c", d.k) + d.X @ ppl.Normal("beta", shape=6)
    ppl.Bernoulli("y", logit_p=eta, observed=d.outcome)


@case("joint_gathers")
def logistic_with_predictors_of_small_groups(d):
    table, group = d.rng.normal(size=(d.n // 10, 12)), d.rng.integers(d.n // 10, size=d.n)
    eta = table[group] @ ppl.Normal("beta", shape=12) + ppl.Normal("b") * d.x
    ppl.Bernoulli("y", logit_p=eta, observed=d.outcome)


@case(None)
def logistic(d):
    ppl.Bernoulli("y", logit_p=d.X @ ppl.Normal("b", shape=6), observed=d.outcome)


@case(None)
def effect_for_each_row(d):
    d.gaussian(ppl.Normal("a", shape=d.n) + ppl.Normal("b") * d.x)
