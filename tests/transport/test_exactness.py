"""Each map against dense algebra. The judge of the density is PyTensor's own code, with no rewrites."""

import numpy as np
import pytensor.tensor as pt
import pytest

import ppl_logp as ppl
from ppl_logp.compiler.transport.map import TransportMap, make_layers
from ppl_logp.compiler.transport.precision import Normal
from ppl_logp.compiler.transported import TransportedDensity
from ppl_logp.compiler.value_grad import latents_of
from ppl_logp.hierarchy.maps import Map, maps_of
from ppl_logp.samplers import Settings, Target
from ppl_logp.samplers.engine import Engine

from .models import INDEX, SPELLINGS, X, build, scale, standard

EACH = pytest.mark.parametrize("name", SPELLINGS)


class Mapped:
    """A model's map, with a stand-in that has nothing to do with its data."""

    def __init__(self, model, source=None):
        self.rng, plain = np.random.default_rng(0), model.value_and_grad()
        self.source = source or maps_of(model.to_problem().density)[0]
        self.engine = Engine(Target(plain.ndim, plain.address, plain.new_workspace, plain.cost), Settings())
        self.judge, self.transport, numbers = (
            model.value_and_grad(backend="pytensor"),
            self.source.transported.map,
            [],
        )
        for layer in self.transport.layers:
            normals = [
                Normal(np.exp(self.rng.normal(size=x.size)), self.rng.normal(size=x.size))
                for x in layer.probes()[0]
            ]
            normals += [Normal(*np.exp(self.rng.normal(size=(2, x.size)))) for x in layer.priors[:1]]
            numbers += [fill(normals).ravel() for fill in layer.fillers.values()]
        self.coordinates = self.source.coordinates(np.concatenate([[], *numbers]))
        self.ndim = self.coordinates.target.ndim

    def density(self, rows):
        return self.engine.slopes_at(self.coordinates.target, np.atleast_2d(rows))

    def forward(self, rows):
        return self.engine.to_model(self.coordinates, np.atleast_2d(rows))

    def assert_gradient(self, position):
        steps = 1e-5 * np.eye(self.ndim)
        slopes = (self.density(position + steps)[1] - self.density(position - steps)[1]) / 2e-5
        np.testing.assert_allclose(
            self.density(position)[0][0], slopes, rtol=1e-5, atol=1e-6 * abs(slopes).max()
        )

    def assert_change_of_variables(self):
        position, steps = 0.4 * self.rng.normal(size=self.ndim), 1e-5 * np.eye(self.ndim)
        [x], [gap] = self.forward(position)
        jacobian = (self.forward(position + steps)[0] - self.forward(position - steps)[0]) / 2e-5
        assert gap == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-5)
        assert self.density(position)[1][0] - gap == pytest.approx(self.judge(x)[0], rel=1e-10)
        np.testing.assert_allclose(self.engine.from_model(self.coordinates, x[None])[0], position, atol=1e-7)
        self.assert_gradient(position)


@EACH
def test_a_bad_stand_in_still_gives_a_change_of_variables(name):
    mapped = Mapped(build(name, "counts"))
    assert SPELLINGS[name][1] in "\n".join(mapped.source.describe()) and mapped.source.n_numbers
    mapped.assert_change_of_variables()


@EACH
def test_under_a_normal_likelihood_the_latent_variables_integrate_out(name):
    """The log density is quadratic in them, so differences of its gradient give their whole posterior."""
    mapped = Mapped(build(name, "normal"))
    transport, forward = mapped.transport, mapped.coordinates.forward
    assert SPELLINGS[name][1] in "\n".join(mapped.source.describe()) and transport.n_exact
    latents, parts = transport.layers[0].latents, transport.parts
    at = np.flatnonzero(np.repeat([x in latents for x in parts], [x.size for x in parts]))
    position, size = 0.4 * mapped.rng.normal(size=mapped.ndim), forward.ndim - mapped.ndim
    points, gaps = mapped.forward(
        np.column_stack([np.tile(position, (size + 1, 1)), np.eye(size + 1, size, -1)])
    )
    logp, slope = mapped.judge(mode := points[0])
    precision = np.array([(slope - mapped.judge(mode + step)[1])[at] for step in np.eye(len(mode))[at]])
    root, logp_of_position = (points[1:] - mode)[:, at], mapped.density(position)[1][0]
    np.testing.assert_allclose(root @ slope[at], 0, atol=1e-7)
    np.testing.assert_allclose(root @ precision @ root.T, np.eye(size), atol=1e-7)
    np.testing.assert_allclose(logp_of_position - gaps, [mapped.judge(x)[0] for x in points], rtol=1e-9)
    if not transport.warps:
        spare = position[len(position) - transport.spare.size :]
        expected = logp - np.linalg.slogdet(precision)[1] / 2 - spare @ spare / 2
        assert logp_of_position == pytest.approx(expected, rel=1e-9)
    mapped.assert_gradient(position)


@pytest.mark.parametrize("name", ["crossed", "more variables than rows", "process and groups", "sum of sums"])
def test_the_cheaper_map_is_a_change_of_variables(name):
    density = (model := build(name, "counts")).to_problem().density
    lowered, roles = latents_of(density.value_and_grad())
    transport = TransportMap(lowered.parts, make_layers(lowered.logp, lowered.parts, roles, 1e7, "cheap"), {})
    Mapped(
        model, Map("cheaper", 2, 0, TransportedDensity(lowered, transport), density)
    ).assert_change_of_variables()


def crossed_model(likelihood):
    """Three factors in three spellings, one with a scale for each level, and two neighbours."""
    rows = np.arange(48)
    with ppl.Model() as model:
        effects = ppl.Normal("a", 0.3, scale(), shape=6)[INDEX] + scale("s") * standard(11)[rows % 11]
        effects += ppl.Normal("c", ppl.LogNormal("shift"), scale("each", shape=4), shape=4)[rows // 12] * X
        likelihood(effects + ppl.Flat("intercept") + ppl.Normal("slope", 1, 2) * X**2, rows % 5)
    return crossed_map(model)


def crossed_map(model):
    density = model.to_problem().density
    lowered, roles = latents_of(density.value_and_grad())
    layers = make_layers(lowered.logp, lowered.parts, roles, 1e7, "crossed")
    transported = TransportedDensity(lowered, TransportMap(lowered.parts, layers, {}))
    assert "crossed blocks" in layers[0].description
    return model, Map("crossed", 1.3, 0, transported, density)


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda eta, y: ppl.Binomial("y", 12, logit_p=eta / 4 + X, observed=y),
        lambda eta, y: ppl.StudentT("y", nu=4, mu=eta, sigma=ppl.HalfNormal("noise"), observed=y),
    ],
)
def test_the_map_of_crossed_factors_is_a_change_of_variables(likelihood):
    Mapped(*crossed_model(likelihood)).assert_change_of_variables()


def hidden_normal(eta, y):
    """A logarithm hides that the likelihood is normal, so the learned stand-in is the likelihood itself."""
    return ppl.Potential("y", pt.log(3 * pt.exp(-((eta - y) ** 2) / 9) + 1e-200))


def normals_and_slopes(model, source, moved_scales=0.0):
    """In the last layer, under the map that is learned from draws whose other variables are all alike."""
    mapped, transport = Mapped(model, source), source.transported.map
    is_latent = np.repeat(
        [x not in transport.kept for x in transport.parts], [x.size for x in transport.parts]
    )
    draws = 0.2 + is_latent * mapped.rng.normal(size=(16, len(is_latent)))
    mapped.coordinates = source.coordinates(source.learn(draws))
    positions = mapped.engine.from_model(mapped.coordinates, draws + moved_scales * ~is_latent)
    return (x[:, -transport.layers[-1].size :] for x in (positions, mapped.density(positions)[0]))


def test_at_its_typical_scales_the_map_of_crossed_factors_is_as_good_as_the_full_one():
    standard, slopes = normals_and_slopes(*crossed_model(hidden_normal))
    np.testing.assert_allclose(slopes, -standard, atol=1e-5)


def test_a_group_that_is_tied_to_itself_is_factorised_once_for_every_scale():
    with ppl.Model() as model:
        skill = ppl.Normal("skill", 0, scale(), shape=6)
        hidden_normal(skill[INDEX] - skill[INDEX[::-1] // 2] + ppl.Normal("slope") * X, X**2)
    Mapped(*(both := crossed_map(model))).assert_change_of_variables()
    standard, slopes = normals_and_slopes(*both, moved_scales=-2.0)
    np.testing.assert_allclose(slopes, -standard, atol=1e-5)


def test_rows_that_move_together_are_not_counted_one_by_one():
    """Row by row, this softmax's curvature is five for each element. Only differences count, so it is one."""
    with ppl.Model() as model:
        eta = ppl.Normal("u", 0, scale(), shape=(30, 1)) * np.array([0.02, 0.01])
        ppl.Potential("y", -4e4 * pt.log(pt.exp(eta).sum(axis=1)) + 2e4 * eta.sum(axis=1))
    standard, slopes = normals_and_slopes(model, maps_of(model.to_problem().density)[0])
    assert 0.5 < -(standard * slopes).sum() / (standard**2).sum() < 2  # Five would make it 0.3.


def test_a_scale_with_a_hierarchy_of_its_own_is_a_second_layer():
    with ppl.Model() as model:
        slope = ppl.LogNormal("slope", standard(name="mean"), scale(), shape=3)
        ppl.Bernoulli(
            "y", logit_p=slope[:, None] * ppl.Normal("ability", 0, scale("s"), shape=7), observed=np.eye(3, 7)
        )
    mapped = Mapped(model)
    assert [layer.size for layer in mapped.transport.layers] == [7, 4]
    mapped.assert_change_of_variables()


def staged_map(likelihood, is_table=True):
    """Twelve people answer nine items: all of them, or as rows with some missing."""
    person, item = np.nonzero(np.arange(108).reshape(12, 9) % 7)
    with ppl.Model() as model:
        slope, ability = ppl.LogNormal("slope", shape=9), ppl.Normal("ability", 0, scale(), shape=12)
        if is_table:
            level = ppl.Normal("level", standard(name="mean"), scale("s"), shape=9)
            likelihood(slope * (ability[:, None] - level), np.arange(108).reshape(12, 9) % 5 // 3)
        else:
            likelihood(slope[item] * ability[person] - standard(9)[item], (person + item) % 2)
    [source] = [x for x in maps_of(model.to_problem().density) if x.title == "map in stages"]
    return model, source


@pytest.mark.parametrize("is_table", [True, False])
@pytest.mark.parametrize(
    "likelihood",
    [
        lambda eta, y: ppl.Bernoulli("y", logit_p=eta, observed=y),
        lambda eta, y: ppl.Poisson("y", pt.exp(eta), observed=y),
    ],
)
def test_the_map_in_stages_is_a_change_of_variables(likelihood, is_table):
    Mapped(*staged_map(likelihood, is_table)).assert_change_of_variables()


def test_each_stage_is_at_its_conditional_mode_for_slopes_that_it_has_not_seen():
    mapped = Mapped(*staged_map(hidden_normal))
    draws = 0.5 * mapped.rng.normal(size=(15, mapped.ndim))
    mapped.coordinates = mapped.source.coordinates(mapped.source.learn(draws))
    [point], _ = mapped.forward(np.append(0.5 * mapped.rng.normal(size=11), np.zeros(22)))
    is_ability, is_rest = (
        np.repeat(
            [x in layer.latents for x in mapped.transport.parts], [x.size for x in mapped.transport.parts]
        )
        for layer in mapped.transport.layers
    )
    typical = np.where(is_ability, np.median(draws, axis=0), point)
    np.testing.assert_allclose(mapped.judge(point)[1][is_ability], 0, atol=1e-5)
    np.testing.assert_allclose(mapped.judge(typical)[1][is_rest], 0, atol=1e-5)


#: Likelihoods of four elements, and whether they bound the first on one side only.
FIRST_OF_FOUR = {
    "no successes": (lambda u: ppl.Binomial("y", 20, logit_p=u, observed=[0, 5, 9, 1]), True),
    "no failures": (lambda u: ppl.Binomial("y", 20, logit_p=u, observed=[20, 5, 9, 19]), True),
    "no counts": (lambda u: ppl.Poisson("y", 5 * pt.exp(-u), observed=[0, 5, 9, 1]), True),
    "rows": (lambda u: ppl.Bernoulli("y", logit_p=u, observed=np.eye(3, 4, 1)), True),
    "one count": (lambda u: ppl.Poisson("y", 5 * pt.exp(u), observed=[1, 5, 9, 1]), False),
    "a level tail past a peak": (lambda u: ppl.Normal("y", pt.exp(u), 0.2, observed=[1, 2, 1, 3]), False),
}


@pytest.mark.parametrize("name", FIRST_OF_FOUR)
def test_only_an_element_that_is_bounded_on_one_side_spreads_with_its_scale(name):
    likelihood, is_one_sided = FIRST_OF_FOUR[name]
    with ppl.Model() as model:
        likelihood(ppl.Normal("u", 0, scale(), shape=4))
    mapped = Mapped(model)
    mapped.coordinates = mapped.source.coordinates(mapped.source.learn(0.4 * mapped.rng.normal(size=(16, 5))))
    points, _ = mapped.forward([[np.log(30), 0, 0, 0, 0], [np.log(30), 1, 1, 1, 1]])
    widths = points[1, 1:] - points[0, 1:]
    assert (widths[int(is_one_sided) :] < 3).all()
    if is_one_sided:
        np.testing.assert_allclose([points[0, 1], widths[0]], [0, 30], atol=0.3)


def test_a_wall_beyond_the_draws_adds_no_curvature():
    """The curvature is exp(u), which is under one at every draw."""
    with ppl.Model() as model:
        ppl.Poisson("y", pt.exp(ppl.Normal("u", 0, scale(), shape=40)), observed=np.zeros(40))
    mapped = Mapped(model)
    mapped.coordinates = mapped.source.coordinates(mapped.source.learn(mapped.rng.uniform(-20, 0, (16, 41))))
    points, _ = mapped.forward([np.zeros(41), np.arange(41) > 0])
    assert (points[1] - points[0])[1:].min() > np.sqrt(1 / 2)


NOT_NORMAL = {
    "a wall": lambda a: pt.switch(a[0] > -3, 0.0, -np.inf),
    "a wall round a square": lambda a: pt.switch(a[0] > -3, -(a[1] ** 2), -np.inf),
    "a step": lambda a: pt.floor(a[0] / 50 + 0.5),
    "a cube": lambda a: -1e-3 * a[0] ** 3,
    "a square used twice": lambda a: -(a**2).sum() - pt.log1p(a**2).sum(),
    "a branch": lambda a: pt.switch(a[0] > 40, -a[1], a[1]),
}


@pytest.mark.parametrize("name", NOT_NORMAL)
def test_what_only_looks_normal_is_not_integrated_out(name):
    with ppl.Model() as model:
        a = ppl.Normal("a", 0, scale(), shape=6)
        ppl.Normal("y", a[INDEX], 1, observed=X)
        ppl.Potential("rest", NOT_NORMAL[name](a))
    mapped = Mapped(model)
    assert not mapped.transport.n_exact
    mapped.assert_change_of_variables()


@pytest.mark.parametrize(
    "declare",
    [
        lambda: ppl.LKJCholeskyCov("u", n=4, eta=2, sd_dist=ppl.Exponential.dist(1), compute_corr=False),
        lambda: ppl.LKJCorr("u", n=5, eta=1),
        lambda: ppl.LKJCorr("u", n=2, eta=1),
        lambda: ppl.LKJCorr("u", n=3, eta=3, shape=(2, 3, 3)),
        lambda: ppl.StickBreakingWeights("u", 2, K=1),
        lambda: ppl.StickBreakingWeights("u", [2, 5], K=6),
    ],
)
def test_a_warp_is_a_change_of_variables(declare):
    with ppl.Model() as model:
        declare()
    Mapped(model).assert_change_of_variables()
