"""Models of applied work, as their authors write them, and unlike those that the product was developed on."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy  # Its parts load when first used, so other models' first fits do not pay for them.


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


def _varying(pm: Any, name: str, size: int, scale: float = 1.0) -> Any:
    return pm.HalfNormal(f"{name}_sd", scale) * pm.Normal(f"{name}_z", shape=size)


def _choose(rng: np.random.Generator, probabilities: np.ndarray) -> np.ndarray:
    return (rng.uniform(size=(len(probabilities), 1)) > probabilities.cumsum(1)[:, :-1]).sum(1)


def arma(pm: Any, d: Any) -> None:
    """ARMA(1, 1), whose errors come from a scan."""
    shock, y = _rng().normal(0, 0.5, 300), np.zeros(300)
    for t in range(1, 300):
        y[t] = 0.2 + 0.7 * y[t - 1] + 0.3 * shock[t - 1] + shock[t]
    mu, phi, theta = pm.Normal("mu", 0, 10), pm.Uniform("phi", -1, 1), pm.Uniform("theta", -1, 1)
    errors = pytensor.scan(
        lambda now, before, error, mu, phi, theta: now - (mu + phi * before + theta * error),
        sequences=[pt.as_tensor(y[1:]), pt.as_tensor(y[:-1])],
        outputs_info=[y[0] - (mu + phi * mu)],
        non_sequences=[mu, phi, theta],
        return_updates=False,
    )
    pm.Potential("errors", pm.logp(pm.Normal.dist(0, pm.HalfCauchy("sigma", 2.5)), errors))


def avoidance(pm: Any, d: Any) -> None:
    """Thirty dogs learn to avoid a shock, each at its own rate."""
    rng, shocked = _rng(), np.zeros((30, 25), int)
    for t in range(25):
        shocks = shocked[:, :t].sum(1)
        shocked[:, t] = rng.uniform(size=30) < scipy.special.expit(1.8 - 0.35 * (t - shocks) - 0.2 * shocks)
    shocks = shocked.cumsum(1) - shocked
    beta = pm.Normal("beta", 0, 10, shape=3)
    rate = beta[1] + _varying(pm, "dog", 30, 0.2)
    logit = pt.zeros((30, 25))
    for t in range(25):
        logit = pt.set_subtensor(logit[:, t], beta[0] + rate * (t - shocks[:, t]) + beta[2] * shocks[:, t])
    pm.Bernoulli("y", logit_p=logit, observed=shocked)


def q_learning(pm: Any, d: Any) -> None:
    """Rescorla-Wagner learners at a two-armed bandit."""
    rng, people, trials = _rng(), 20, 100
    who, values = np.arange(people), np.full((people, 2), 0.5)
    action, reward = np.zeros((trials, people), int), np.zeros((trials, people))
    rates = scipy.special.expit(rng.normal(-0.7, 0.5, people))
    for t in range(trials):
        action[t] = _choose(rng, scipy.special.softmax(4 * values, axis=1))
        reward[t] = rng.uniform(size=people) < np.where(action[t] == t // 25 % 2, 0.75, 0.25)
        values[who, action[t]] += rates * (reward[t] - values[who, action[t]])
    alpha = pm.math.sigmoid(pm.Normal("alpha_mean") + _varying(pm, "alpha", people))
    beta = pt.exp(pm.Normal("beta_mean", 1) + _varying(pm, "beta", people, 0.5))

    def update(a: Any, r: Any, q: Any, alpha: Any) -> Any:
        return pt.set_subtensor(q[who, a], q[who, a] + alpha * (r - q[who, a]))

    q = pytensor.scan(
        update,
        sequences=[pt.as_tensor(action[:-1]), pt.as_tensor(reward[:-1])],
        outputs_info=[pt.as_tensor(np.full((people, 2), 0.5))],
        non_sequences=[alpha],
        return_updates=False,
    )
    pm.Bernoulli("y", logit_p=beta * (q[:, :, 1] - q[:, :, 0]), observed=action[1:])


def recapture(pm: Any, d: Any) -> None:
    """Cormack-Jolly-Seber on individual histories, with survival and detection for each occasion."""
    rng, n, occasions = _rng(), 500, 8
    first, time = rng.integers(occasions - 1, size=n), np.arange(occasions)
    alive = (time >= first[:, None]) & (time < (first + rng.geometric(0.25, n))[:, None])
    seen = alive & (rng.uniform(size=alive.shape) < 0.6) | (time == first[:, None])
    last = occasions - 1 - seen[:, ::-1].argmax(1)
    phi, p = pm.Beta("phi", 2, 2, shape=occasions - 1), pm.Beta("p", 2, 2, shape=occasions - 1)
    never = [pt.ones(())]
    for t in reversed(range(occasions - 1)):
        never.insert(0, 1 - phi[t] + phi[t] * (1 - p[t]) * never[0])
    known = (time[1:] > first[:, None]) & (time[1:] <= last[:, None])
    steps = pt.log(phi) + seen[:, 1:] * pt.log(p) + (1 - seen[:, 1:]) * pt.log(1 - p)
    pm.Potential("histories", (known * steps).sum(1) + pt.log(pt.stack(never))[last])


def seizures(pm: Any, d: Any) -> None:
    """A Poisson GLMM with an effect for each patient and one for each row."""
    rng, patient = _rng(), np.repeat(np.arange(59), 4)
    x = np.column_stack([rng.normal(size=(59, 4))[patient], np.tile([0, 0, 0, 1], 59)])
    effects = rng.normal(0, 0.5, 59)[patient] + rng.normal(0, 0.35, 236)
    y = rng.poisson(np.exp(1.6 + x @ [0.7, -0.3, 0.2, 0.1, -0.1] + effects))
    person = pm.Normal("person", 0, tau=pm.Gamma("tau_person", 1, 0.1), shape=59)
    visit = pm.Normal("visit", 0, tau=pm.Gamma("tau_visit", 1, 0.1), shape=236)
    eta = pm.Normal("a", 0, 10) + pm.math.dot(x, pm.Normal("b", 0, 10, shape=5)) + person[patient] + visit
    pm.Poisson("y", pm.math.exp(eta), observed=y)


def frailty(pm: Any, d: Any) -> None:
    """Censored Weibull times, with a gamma frailty for each clinic."""
    rng, n = _rng(), 1200
    clinic, x = rng.integers(40, size=n), rng.normal(size=(n, 3))
    time = rng.weibull(1.4, n) * (rng.gamma(4, 0.25, 40)[clinic] * np.exp(x @ [0.5, -0.3, 0])) ** (-1 / 1.4)
    end = rng.uniform(0.5, 3, n)
    shape, spread = pm.Gamma("shape", 2, 1), pm.Exponential("spread", 1)
    frail = pm.Gamma("frail", 1 / spread, 1 / spread, shape=40)
    hazard = frail[clinic] * pt.exp(pm.Normal("a", 0, 3) + x @ pm.Normal("b", shape=3))
    latent = pm.Weibull.dist(alpha=shape, beta=hazard ** (-1 / shape))
    pm.Censored("time", latent, lower=None, upper=end, observed=np.minimum(time, end))


def piecewise_hazard(pm: Any, d: Any) -> None:
    """Cox's model as Poisson counts, on a table of patients by intervals."""
    rng, n = _rng(), 300
    x = np.column_stack([rng.integers(2, size=n), rng.normal(size=n)])
    time = rng.exponential(15 * np.exp(-x @ [0.7, 0.3]))
    stop = np.minimum(time, rng.uniform(10, 30, n))
    exposure = np.clip(stop[:, None] - np.arange(30), 0, 1)
    death = (time == stop)[:, None] & (stop.astype(int)[:, None] == np.arange(30))
    baseline = pm.Gamma("baseline", 1, 5, shape=30)
    hazard = pt.outer(pt.exp(x @ pm.Normal("beta", 0, 2, shape=2)), baseline)
    pm.Poisson("death", exposure * hazard, observed=death.astype(int))


def monotonic(pm: Any, d: Any) -> None:
    """Ordered ratings, with a monotonic effect of education and an effect for each rater."""
    rng, n = _rng(), 3000
    rater, x = rng.integers(100, size=n), rng.integers(2, size=(n, 3))
    education = rng.integers(8, size=100)[rater]
    eta = x @ [-0.7, -0.7, -0.9] + 0.4 * np.sqrt(education) + rng.normal(0, 0.8, 100)[rater]
    y = np.digitize(eta + rng.logistic(size=n), np.linspace(-2.5, 1.5, 6))
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", 0, 1.5, shape=6, transform=ordered, initval=np.linspace(-2, 2, 6))
    share = pt.concatenate([[0.0], pm.Dirichlet("delta", np.full(7, 2.0))]).cumsum()
    phi = pm.Normal("b_education") * share[education] + _varying(pm, "rater", 100)[rater]
    phi += x @ pm.Normal("b", shape=3)
    pm.OrderedLogistic("y", eta=phi, cutpoints=cuts, observed=y, compute_p=False)


def travel_choice(pm: Any, d: Any) -> None:
    """A conditional logit on four modes, with a taste for price that varies between people."""
    rng, n = _rng(), 1500
    person, price, time = np.arange(n) // 10, rng.gamma(4, 0.5, (n, 4)), rng.gamma(3, 0.4, (n, 4))
    taste = rng.normal(-1, 0.4, 150)[person, None]
    y = _choose(rng, scipy.special.softmax(taste * price - 0.8 * time + [0.5, 0.2, -0.3, 0], axis=1))
    constant, b_time = pm.Normal("constant", shape=3), pm.Normal("b_time")
    b_price = pm.Normal("b_price", pm.Normal("price_mean"), pm.HalfNormal("price_sd"), shape=150)
    utility = [b_price[person] * price[:, j] + b_time * time[:, j] for j in range(4)]
    utility = pm.math.stack([u + constant[j] if j < 3 else u for j, u in enumerate(utility)]).T
    pm.Categorical("y", p=pm.math.softmax(utility, axis=1), observed=y)


def measurement_error(pm: Any, d: Any) -> None:
    """A logistic regression on an exposure that was measured twice, with error."""
    rng, n = _rng(), 400
    true, age = rng.normal(1, 1, n), rng.normal(size=n)
    y = rng.uniform(size=n) < scipy.special.expit(-1 + 0.8 * true + 0.4 * age)
    exposure = pm.Normal("exposure", pm.Normal("mean", 0, 3), pm.HalfNormal("sd", 2), shape=n)
    pm.Normal("measured", exposure, pm.HalfNormal("error"), observed=rng.normal(true, 0.6, (2, n)))
    b = pm.Normal("b", 0, 2, shape=3)
    pm.Bernoulli("y", pm.math.invlogit(b[0] + b[1] * exposure + b[2] * age), observed=y.astype(int))


def robust_wages(pm: Any, d: Any) -> None:
    """A Student-t regression with a modelled scale, and industries as one-hot columns."""
    rng, n = _rng(), 2000
    industry, x = np.eye(25)[rng.integers(25, size=n)], rng.normal(size=(n, 4))
    y = 3 + industry @ rng.normal(0, 0.3, 25) + x @ [0.3, 0.2, -0.1, 0]
    y += np.exp(-1 + 0.2 * x[:, 0]) * rng.standard_t(4, n)
    effect = pm.Normal("effect", 0, pm.HalfNormal("effect_sd"), shape=25)
    mu = pm.Normal("a", 0, 10) + pm.math.dot(industry, effect) + pm.math.dot(x, pm.Normal("b", shape=4))
    g = pm.Normal("g", shape=2)
    pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=mu, sigma=pt.exp(g[0] + g[1] * x[:, 0]), observed=y)


def network_meta(pm: Any, d: Any) -> None:
    """A network meta-analysis of two-arm trials with binomial outcomes."""
    rng, trials = _rng(), 50
    arms = np.sort([rng.choice(6, 2, replace=False) for _ in range(trials)])
    size, truth = rng.integers(40, 400, (trials, 2)), np.linspace(0, -1, 6)
    logit = rng.normal(-1.5, 0.6, (trials, 1)) + truth[arms] + [0, 1] * rng.normal(0, 0.25, (trials, 1))
    events = rng.binomial(size, scipy.special.expit(logit))
    effect = pt.concatenate([pt.zeros(1), pm.Normal("effect", 0, 5, shape=5)])
    base = pm.Normal("base", 0, 5, shape=trials)
    delta = pm.Normal("delta", effect[arms[:, 1]] - effect[arms[:, 0]], pm.Uniform("tau", 0, 3))
    pm.Binomial("control", n=size[:, 0], p=pm.math.invlogit(base), observed=events[:, 0])
    pm.Binomial("treated", n=size[:, 1], p=pm.math.invlogit(base + delta), observed=events[:, 1])


def questionnaire(pm: Any, d: Any) -> None:
    """Confirmatory factor analysis: twelve items on three correlated factors, which are integrated out."""
    rng, factor = _rng(), np.repeat(np.arange(3), 4)
    scores = rng.multivariate_normal(np.zeros(3), 0.6 * np.eye(3) + 0.4, 400)
    y = rng.normal(3 + scores[:, factor] * rng.uniform(0.6, 1.2, 12), 0.6)
    free = np.flatnonzero(np.arange(12) % 4)
    weights = pt.set_subtensor(pt.ones(12)[free], pm.Normal("loading", 1, 1, shape=9))
    loadings = pt.set_subtensor(pt.zeros((12, 3))[np.arange(12), factor], weights)
    chol, _, _ = pm.LKJCholeskyCov("phi", n=3, eta=2, sd_dist=pm.Exponential.dist(1.0), store_in_trace=False)
    cov = loadings @ chol @ chol.T @ loadings.T + pt.diag(pm.HalfNormal("psi", shape=12) ** 2)
    pm.MvNormal("y", mu=pm.Normal("nu", 0, 5, shape=12), cov=cov, observed=y)


def football(pm: Any, d: Any) -> None:
    """Goals of three seasons, from attack and defence that are centred by hand."""
    rng = _rng()
    home, away = np.tile(np.nonzero(1 - np.eye(20)), 3)
    skill = rng.normal(0, 0.25, (2, 20))
    raw = [pm.Normal(n, 0, pm.HalfStudentT(f"{n}_sd", nu=3, sigma=2.5), shape=20) for n in ("att", "def")]
    attack, defence = (r - pt.mean(r) for r in raw)
    level, advantage = pm.Normal("level", 0, 3), pm.Normal("advantage")
    for name, one, other, at_home in ("home", home, away, 1), ("away", away, home, 0):
        goals = rng.poisson(np.exp(0.1 + 0.3 * at_home + skill[0, one] + skill[1, other]))
        rate = pt.exp(level + advantage * at_home + attack[one] + defence[other])
        pm.Poisson(f"{name}_goals", rate, observed=goals)


def tennis(pm: Any, d: Any) -> None:
    """Bradley-Terry, by a design matrix of ones and minus ones."""
    rng, n = _rng(), 4000
    one = rng.integers(120, size=n)
    design = np.eye(120)[one] - np.eye(120)[(one + rng.integers(1, 120, n)) % 120]
    won = rng.uniform(size=n) < scipy.special.expit(design @ rng.normal(0, 0.9, 120))
    pm.Bernoulli("won", logit_p=pt.dot(design, _varying(pm, "skill", 120)), observed=won.astype(int))


def poststratified(pm: Any, d: Any) -> None:
    """MRP: a survey with five factors, and each state's opinion from a census table."""
    rng, n, sizes = _rng(), 5000, {"state": 50, "age": 6, "education": 5, "ethnicity": 4, "sex": 2}
    cells = np.indices(list(sizes.values())).reshape(5, -1)
    census, vote = rng.gamma(1, 1, cells.shape[1]), rng.normal(size=50)
    asked = cells[:, rng.choice(len(census), n, p=census / census.sum())]
    truth = sum(rng.normal(0, 0.3, size)[i] for size, i in zip(sizes.values(), asked, strict=True))
    y = rng.uniform(size=n) < scipy.special.expit(truth + 0.3 * vote[asked[0]])
    effects = [_varying(pm, name, size) for name, size in list(sizes.items())[:4]]
    b = pm.Normal("b", 0, 2, shape=3)

    def opinion(rows: np.ndarray) -> Any:
        varying = sum(effect[i] for effect, i in zip(effects, rows, strict=False))
        return pm.math.sigmoid(b[0] + b[1] * (rows[4] - 0.5) + b[2] * vote[rows[0]] + varying)

    pm.Bernoulli("y", opinion(asked), observed=y.astype(int))
    weights = census.reshape(50, -1)
    pm.Deterministic("by_state", (opinion(cells).reshape((50, -1)) * weights).sum(1) / weights.sum(1))


def oral_dose(pm: Any, d: Any) -> None:
    """One compartment with absorption, in closed form, with three parameters for each subject."""
    rng, subject = _rng(), np.repeat(np.arange(30), 10)
    time = np.tile([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24], 30) * rng.uniform(0.9, 1.1, 300)

    def curve(exp: Any, ka: Any, clearance: Any, volume: Any) -> Any:
        ke = clearance / volume
        return 320 * ka / (volume * (ka - ke)) * (exp(-ke * time) - exp(-ka * time))

    typical = {"ka": 1.5, "clearance": 2.8, "volume": 32.0}
    y = rng.lognormal(
        np.log(curve(np.exp, *(rng.lognormal(np.log(v), 0.3, 30)[subject] for v in typical.values()))), 0.15
    )
    own = [
        pm.LogNormal(name, np.log(v), 0.5) * pt.exp(_varying(pm, name, 30, 0.3))
        for name, v in typical.items()
    ]
    mean = curve(pt.exp, *(p[subject] for p in own))
    pm.LogNormal("y", pt.log(mean), pm.HalfNormal("sigma", 0.5), observed=y)


def dose_response(pm: Any, d: Any) -> None:
    """A four-parameter Hill curve for each of 24 compounds, in triplicate."""
    rng = _rng()
    compound, dose = np.repeat(np.arange(24), 24), np.tile(np.repeat(np.geomspace(0.01, 100, 8), 3), 24)
    potency, steep = rng.lognormal(0, 1, 24)[compound], rng.lognormal(0.1, 0.25, 24)[compound]
    y = rng.normal(5 + 95 / (1 + (dose / potency) ** steep), 5)
    ic50 = pm.LogNormal("ic50", pm.Normal("ic50_mean", 0, 2), pm.HalfNormal("ic50_sd", 2), shape=24)
    hill = pm.LogNormal("hill", 0, pm.HalfNormal("hill_sd", 0.5), shape=24)
    bottom, top = pm.Normal("bottom", 0, 20), pm.Normal("top", 100, 20)
    mean = bottom + (top - bottom) / (1 + (dose / ic50[compound]) ** hill[compound])
    pm.Normal("y", mean, pm.HalfNormal("sigma", 10), observed=y)


def doctor_visits(pm: Any, d: Any) -> None:
    """A zero-inflated negative binomial, with predictors in both parts and an effect for each region."""
    rng, n = _rng(), 3000
    region, x = rng.integers(30, size=n), rng.normal(size=(n, 5))
    mean = np.exp(1.2 + x @ [0.3, -0.2, 0.1, 0, 0.2] + rng.normal(0, 0.3, 30)[region])
    y = rng.negative_binomial(2, 2 / (2 + mean)) * (
        rng.uniform(size=n) < scipy.special.expit(1 + 0.8 * x[:, 0])
    )
    mu = pt.exp(pm.Normal("a", 0, 3) + x @ pm.Normal("b", shape=5) + _varying(pm, "region", 30)[region])
    psi = pm.math.invlogit(pm.Normal("c", 0, 2) + x[:, :2] @ pm.Normal("g", shape=2))
    pm.ZeroInflatedNegativeBinomial("y", psi=psi, mu=mu, alpha=pm.Gamma("alpha", 2, 0.5), observed=y)


def plant_cover(pm: Any, d: Any) -> None:
    """A beta regression on a B-spline, with an effect for each site."""
    from scipy.interpolate import BSpline

    rng, n = _rng(), 1000
    site, height = rng.integers(25, size=n), rng.uniform(0, 1, n)
    mean = scipy.special.expit(np.sin(5 * height) - 0.5 + rng.normal(0, 0.4, 25)[site])
    basis = BSpline.design_matrix(height, np.r_[0, 0, 0, np.linspace(0, 1, 12), 1, 1, 1], 3).toarray()
    eta = pm.math.dot(basis, pm.Normal("w", 0, 2, shape=14)) + _varying(pm, "site", 25)[site]
    mu, kappa = pm.math.invlogit(eta), pm.Gamma("kappa", 2, 0.1)
    pm.Beta("y", mu * kappa, (1 - mu) * kappa, observed=rng.beta(12 * mean, 12 * (1 - mean)))


def daily_sales(pm: Any, d: Any) -> None:
    """A trend with changepoints, times yearly and weekly Fourier terms, as in Prophet."""
    rng, day = _rng(), np.arange(1096)
    t, changes = day / 1096, np.linspace(0, 0.8, 26)[1:]
    angles = 2 * np.pi * day[:, None] * np.r_[np.arange(1, 9) / 365.25, np.arange(1, 4) / 7]
    fourier, after = np.hstack([np.sin(angles), np.cos(angles)]), (t[:, None] > changes) * 1.0
    y = rng.normal(
        (0.4 + 0.5 * t - 0.6 * np.maximum(t - 0.5, 0)) * (1 + fourier @ rng.normal(0, 0.04, 22)), 0.03
    )
    delta = pm.Laplace("delta", 0, 0.05, shape=25)
    trend = (pm.Normal("k", 0, 5) + after @ delta) * t + pm.Normal("m", 0, 5) + after @ (-changes * delta)
    season = fourier @ pm.Normal("beta", 0, 1, shape=22)
    pm.Normal("y", trend * (1 + season), pm.HalfNormal("sigma", 0.5), observed=y)


def two_regimes(pm: Any, d: Any) -> None:
    """A mixture of two regressions, whose weight depends on a predictor."""
    rng, n = _rng(), 1000
    x = rng.normal(size=(n, 3))
    upper = rng.uniform(size=n) < scipy.special.expit(x[:, 2])
    y = np.where(upper, rng.normal(3 + x @ [1, 0.5, 0], 0.5), rng.normal(-1 + x @ [-0.3, 0.5, 0], 1))
    ordered = pm.distributions.transforms.ordered
    a = pm.Normal("a", [-1, 2], 2, transform=ordered, initval=np.array([-1.0, 2.0]))
    w = pm.math.sigmoid(pm.Normal("gate") + x @ pm.Normal("g", shape=3))
    mu, sigma = a + x @ pm.Normal("b", shape=(3, 2)), pm.HalfNormal("sigma", shape=2)
    pm.NormalMixture("y", w=pt.stack([1 - w, w], axis=1), mu=mu, sigma=sigma, observed=y)


def topics(pm: Any, d: Any) -> None:
    """Latent Dirichlet allocation on a list of words, with seed words that name the topics."""
    rng, document = _rng(), np.repeat(np.arange(40), 100)
    prior = 1 + 20 * (np.arange(30) // 3 == np.arange(3)[:, None])
    usage = rng.dirichlet(np.ones(3), 40) @ np.array([rng.dirichlet(row) for row in prior])
    word = _choose(rng, usage[document])
    theta, phi = pm.Dirichlet("theta", np.ones((40, 3))), pm.Dirichlet("phi", prior)
    pm.Potential("words", pm.math.logsumexp(pt.log(theta[document]) + pt.log(phi.T[word]), axis=1).sum())


def loss_triangle(pm: Any, d: Any) -> None:
    """Insurance claims that develop along a Weibull curve, with a loss ratio for each year."""
    rng = _rng()
    year, lag = np.nonzero(np.add.outer(np.arange(15), np.arange(15)) < 15)
    premium, age = rng.uniform(900, 1500, 15)[year], lag + 1.0
    paid = premium * rng.normal(
        rng.lognormal(-0.3, 0.15, 15)[year] * (1 - np.exp(-((age / 2.5) ** 1.3))), 0.02
    )
    omega, theta = pm.LogNormal("omega", 0, 0.5), pm.LogNormal("theta", 0, 1)
    ratio = pm.LogNormal("ratio", pm.Normal("ratio_mean", 0, 0.5), pm.LogNormal("ratio_sd", -1, 1), shape=15)
    developed = 1 - pt.exp(-((age / theta) ** omega))
    pm.Normal("paid", premium * ratio[year] * developed, premium * pm.LogNormal("sd", -2, 1), observed=paid)


def small_network(pm: Any, d: Any) -> None:
    """A classifier with two hidden layers of five units."""
    rng, n = _rng(), 300
    y, angle = rng.integers(2, size=n), rng.uniform(0, np.pi, n)
    x = np.column_stack([np.cos(angle) + y - 0.5, (np.sin(angle) - 0.25) * (1 - 2 * y)])
    hidden = pt.tanh(pt.dot(rng.normal(x, 0.3), pm.Normal("w1", shape=(2, 5))) + pm.Normal("b1", shape=5))
    hidden = pt.tanh(pt.dot(hidden, pm.Normal("w2", shape=(5, 5))))
    pm.Bernoulli("y", pm.math.sigmoid(pt.dot(hidden, pm.Normal("w3", shape=5))), observed=y)


def renewal(pm: Any, d: Any) -> None:
    """An epidemic's renewal equation, with a weekly reproduction number and delayed reports."""
    rng, week = _rng(), np.arange(98) // 7
    interval, delay = np.array([1, 3, 4, 3, 2, 1, 1]) / 15, np.array([1, 2, 4, 2, 1]) / 10
    true = [20.0] * 7
    for w in week:
        true.append(np.exp(0.3 * np.cos(w / 2.5)) * interval @ true[:-8:-1])
    cases = rng.negative_binomial(20, 20 / (20 + np.convolve(true, delay)[7:105]))
    log_r = pm.GaussianRandomWalk(
        "log_r", sigma=pm.HalfNormal("step", 0.2), init_dist=pm.Normal.dist(0, 0.5), shape=14
    )
    seed = pm.LogNormal("seed", 3, 1) * pt.ones(7)
    history = pytensor.scan(
        lambda r, recent: pt.concatenate([(r * pt.dot(recent, interval))[None], recent[:-1]]),
        sequences=[pt.exp(log_r)[week]],
        outputs_info=[seed],
        return_updates=False,
    )
    pm.NegativeBinomial("cases", mu=history[:, :5] @ delay, alpha=pm.Gamma("alpha", 2, 0.1), observed=cases)


def litters(pm: Any, d: Any) -> None:
    """Beta-binomial tumour rates, under a prior with which the joint density has no bound."""
    rng = _rng()
    rats, shapes = rng.integers(14, 52, 71), pm.HalfFlat("shapes", shape=2)
    pm.Potential("vague", -2.5 * pt.log(shapes.sum()))
    rate = pm.Beta("rate", shapes[0], shapes[1], shape=71)
    pm.Binomial("tumours", rats, rate, observed=rng.binomial(rats, rng.beta(2.4, 14, 71)))


def positive_slopes(pm: Any, d: Any) -> None:
    """A centred hierarchy of truncated normals, whose spread the data barely tell from zero."""
    rng, shop = _rng(), np.repeat(np.arange(15), 12)
    spend = rng.gamma(2, 0.5, 180)
    sales = 1 + rng.normal(0.6, 0.1, 15)[shop] * spend + rng.normal(0, 0.7, 180)
    slope = pm.TruncatedNormal("slope", pm.HalfNormal("mean"), pm.HalfNormal("sd", 0.5), lower=0, shape=15)
    pm.Normal(
        "sales", pm.Normal("base", 0, 5) + slope[shop] * spend, pm.HalfNormal("noise", 2), observed=sales
    )


def threshold(pm: Any, d: Any) -> None:
    """Two regressions, on either side of a continuous threshold at which the mean jumps."""
    rng = _rng()
    x = rng.uniform(0, 100, 200)
    y = np.where(x > 62, 5 + 0.02 * x, 2 + 0.05 * x) + rng.normal(0, 0.4, 200)
    a, b = pm.Normal("a", 0, 10, shape=2), pm.Normal("b", shape=2)
    mean = pt.switch(x > pm.Uniform("cut", 10, 90), a[1] + b[1] * x, a[0] + b[0] * x)
    pm.Normal("y", mean, pm.HalfNormal("noise", 2), observed=y)


def smoothing(pm: Any, d: Any) -> None:
    """Holt's exponential smoothing, written out by a Python loop."""
    rng = _rng()
    y = 200 + np.cumsum(rng.normal(1.5, 4, 60)) + rng.normal(0, 5, 60)
    alpha, beta = pm.Beta("alpha", 1, 1), pm.Beta("beta", 1, 1)
    level, trend, means = pm.Normal("level", 200, 100), pm.Normal("trend", 0, 10), []
    for now in y:
        means.append(level + trend)
        level, before = alpha * now + (1 - alpha) * means[-1], level
        trend = beta * (level - before) + (1 - beta) * trend
    pm.Normal("y", pt.stack(means), pm.HalfCauchy("noise", 10), observed=y)


_BUILDERS = (
    *(arma, avoidance, q_learning, recapture, seizures, frailty, piecewise_hazard, monotonic, travel_choice),
    *(measurement_error, robust_wages, network_meta, questionnaire, football, tennis, poststratified),
    *(oral_dose, dose_response, doctor_visits, plant_cover, daily_sales, two_regimes, topics, loss_triangle),
    *(small_network, renewal, litters, positive_slopes, threshold, smoothing),
)
MODELS = {f.__name__: (f, "") for f in _BUILDERS}
