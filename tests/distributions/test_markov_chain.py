import math

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import ParameterValueError
from pytensor.graph import ancestors
from scipy import stats

from pymc_markov import DiscreteMarkovChain, MarkovChain
from tests.distributions.paths import FORMS, P2, Chains, all_paths, evaluate

UNIFORM = [0.5, 0.5]


def logp(value, P=P2, init_dist=UNIFORM, **kwargs):
    chain = DiscreteMarkovChain.dist(P, init_dist=init_dist, shape=np.shape(value), **kwargs)
    return evaluate(pm.logp(chain, value))


@pytest.mark.parametrize("staggered", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_logp_and_support_point_match_every_path(form, staggered):
    chains = Chains(*form, staggered, k=3)
    chain = DiscreteMarkovChain.dist(**chains.arguments, shape=chains.shape)
    paths = pt.tensor(dtype="int64", shape=(None, *(1,) * chains.batched, chains.length))
    values = chains.paths.reshape(-1, *paths.type.shape[1:])
    assert_allclose(np.exp(evaluate(pm.logp(chain, paths), {paths: values})).T, chains.law())
    assert_array_equal(evaluate(support_point(chain)), chains.paths[chains.law().argmax(-1)])


def fit_of_draws(chains, law):
    chain = DiscreteMarkovChain.dist(**chains.arguments, shape=(20_000, *chains.shape))
    codes = pm.draw(chain, random_seed=1, mode="FAST_COMPILE") @ 2 ** np.arange(3, -1, -1)
    counts = np.array([np.bincount(row, minlength=16) for row in np.atleast_2d(codes.T)])
    cells = zip(counts.ravel().tolist(), law.ravel(), strict=True)
    return counts.size * min(stats.binomtest(n, 20_000, p).pvalue for n, p in cells)


@pytest.mark.parametrize("staggered", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_draws_follow_the_law(form, staggered):
    """Exact binomial tests with Bonferroni's correction: false alarms below 1e-6 per case."""
    chains = Chains(*form, staggered)
    assert fit_of_draws(chains, chains.law()) > 1e-6


def test_draws_from_a_slightly_different_law_are_caught():
    chains = Chains(False, 1, False)
    law = chains.law()
    chains.P = 0.9 * chains.P + 0.05
    assert fit_of_draws(chains, law) < 1e-6


def test_draws_over_many_states_take_only_allowed_steps():
    P = (np.roll(np.eye(50), 1, axis=1) + np.roll(np.eye(50), 30, axis=1)) / 2
    chain = DiscreteMarkovChain.dist(P, init_dist="stationary", steps=2000)
    assert set(np.diff(pm.draw(chain, random_seed=1, mode="FAST_COMPILE")) % 50) == {1, 30}


@pytest.mark.filterwarnings("error")  # PyTensor warns when it falls back on Python
def test_predictive_draws_compile_and_follow_their_parameters():
    with pm.Model(coords={"id": range(3), "time": range(6)}):
        first = pm.Bernoulli("first", 0.5)
        DiscreteMarkovChain(
            "x", [[0, 1], [1, 0]], init_dist=pm.DiracDelta.dist(first), dims=("id", "time")
        )
        prior = pm.sample_prior_predictive(40, random_seed=1).prior.to_dataset()
    assert set(prior["first"].values.ravel()) == {0, 1}
    assert (prior["x"] == (prior["first"] + prior["time"]) % 2).all()


@pytest.mark.parametrize(
    ("kwargs", "shape"),
    [
        ({"steps": 3}, (4,)),
        ({"shape": 3}, (3,)),
        ({"steps": 0}, (1,)),
        ({"steps": 3, "size": (5, 2)}, (5, 2, 4)),
        ({"steps": 3, "P": np.tile(P2, (5, 1, 1))}, (5, 4)),
        ({"steps": 3, "P": np.tile(P2, (2, 1, 1)), "n_lags": 2}, (5,)),
        ({"P": np.tile(P2, (5, 1, 1)), "time_varying_P": True}, (6,)),
        ({"steps": 3, "init_dist": np.eye(2)[[0, 1, 1]]}, (3, 4)),
        ({"steps": 3, "init_dist": pm.Categorical.dist(UNIFORM, shape=(5, 1))}, (5, 4)),
        ({"steps": 3, "init_dist": pm.Categorical.dist(UNIFORM, shape=5)}, (4,)),
        ({"steps": 3, "start": [0, 2]}, (2, 4)),
    ],
)
def test_shapes_and_resizing(kwargs, shape):
    chain = DiscreteMarkovChain.dist(**{"P": P2, "init_dist": UNIFORM, **kwargs})
    assert chain.type.shape == evaluate(chain).shape == shape
    assert evaluate(change_dist_size(chain, 7, expand=True)).shape == (7, *shape)
    assert evaluate(change_dist_size(chain, (7, *shape[:-1]))).shape == (7, *shape)
    assert evaluate(chain.owner.op.n_states(chain.owner)) == 2


def test_a_chain_follows_its_data_and_dims():
    with pm.Model(coords={"time": range(3)}) as model:
        data = pm.Data("data", np.array([1, 1, 0]), dims="time")
        x = DiscreteMarkovChain("x", P2, init_dist="observed", observed=data, dims="time")
        pm.set_data({"data": np.array([0, 1, 1, 1])}, coords={"time": range(4)})
    assert_allclose(np.exp(evaluate(model.logp())), 0.1 * 0.8 * 0.8)
    assert evaluate(x).shape == (4,)


def test_a_markov_chain_and_labelled_start_stand_for_arrays():
    weather = MarkovChain(P2, ["sun", "rain"])
    assert_allclose(np.exp(logp([0, 1], weather, pd.Series({"rain": 0.75, "sun": 0.25}))), 0.025)


def test_the_default_start_is_uniform_with_a_warning():
    with pytest.warns(UserWarning, match="Initial distribution not specified"):
        assert_allclose(np.exp(logp([0, 1], init_dist=None)), 0.05)


def test_logits_stay_in_log_space():
    assert_allclose(logp([0, 1], None, logit_P=[[0, -800], [0, 0]]), -800 - np.log(2))


@pytest.mark.parametrize("path", [[0, -1, -1], [0, 2, 1], [0, 1, 50], [2, 0], [0] * 20 + [10**15]])
def test_paths_outside_the_states_have_no_probability(path):
    assert logp(path) == -np.inf


def test_compiled_logp_never_reads_outside_the_matrix():
    value = pt.matrix()
    chain = DiscreteMarkovChain.dist(P2, init_dist=UNIFORM, steps=2)
    paths = [[0, 1, 1], [0, 0.7, 1], [0, 1e18, 1], [np.nan, 0, 0], [0, 0, -np.inf], [0, -1, -1]]
    assert_allclose(np.exp(pm.logp(chain, value).eval({value: paths})), [0.04, 0, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"P": [[1.2, -0.2], [0.5, 0.5]]}, "negative"),
        ({"P": [[np.nan, 1], [0.5, 0.5]]}, "NaN"),
        ({"P": [[0.9, 0.099], [0.5, 0.5]]}, "row of P must sum to 1"),
        ({"P": np.full((3, 2), 0.5)}, "square"),
        ({"P": None, "logit_P": [[-np.inf, -np.inf], [0, 0]]}, "finite maximum"),
        ({"init_dist": np.ones(3) / 3}, "one entry for each state"),
        ({"init_dist": [1.5, -0.5]}, "init_dist must not have negative"),
        ({"init_dist": pm.Categorical.dist(np.ones(3) / 3)}, "init_dist must sum to 1"),
        ({"P": np.eye(2), "init_dist": "stationary"}, "single recurrent class"),
        ({"start": 3}, "start must lie"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_invalid_parameters_fail_for_their_own_cause(kwargs, message):
    with pytest.raises(ParameterValueError, match=message):
        logp([0, 0, 0], **kwargs)
    chain = DiscreteMarkovChain.dist(**{"P": P2, "init_dist": UNIFORM, **kwargs}, steps=2)
    with pytest.raises(ValueError, match=r"P|start"):
        evaluate(chain)


def test_a_random_matrix_that_turns_invalid_is_rejected_like_any_parameter():
    with pm.Model() as model:
        p = pm.Flat("p")
        DiscreteMarkovChain("x", [[p, 1 - p], UNIFORM], init_dist=UNIFORM, observed=[0, 0, 0])
    logp_at = model.compile_logp()
    assert_allclose([logp_at({"p": 1.0}), logp_at({"p": 1.2})], [np.log(0.5), -np.inf])


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"P": None}, "Must specify P or logit_P"),
        ({"logit_P": P2}, "only one"),
        ({"steps": None}, "steps or shape"),
        ({"n_lags": 0}, "positive integer"),
        ({"n_lags": 2}, r"\(\*batch, k, k, k\)"),
        ({"init_dist": 0}, "DiracDelta"),
        ({"init_dist": "observed"}, "needs observed states"),
        ({"init_dist": "stationary", "P": [P2] * 3, "time_varying_P": True}, "constant in time"),
        ({"start": 0.5}, "integer positions"),
    ],
)
def test_misused_arguments_are_explained(kwargs, message):
    with pytest.raises(ValueError, match=message):
        DiscreteMarkovChain.dist(**{"P": P2, "init_dist": UNIFORM, "steps": 3, **kwargs})


@pytest.mark.parametrize("staggered", [False, True])
@pytest.mark.parametrize("n_lags", [1, 2])
@pytest.mark.parametrize("batched", [False, True])
def test_fixed_data_are_reduced_to_counts(batched, n_lags, staggered):
    chains = Chains(batched, n_lags, False, staggered)
    paths = np.random.default_rng(0).integers(2, size=(*chains.batch, 300))
    paths[..., 0] = 0
    with pm.Model() as model:
        DiscreteMarkovChain("x", **chains.arguments, observed=paths)
    expected = [chains.probability(paths[at], at) for at in np.ndindex(chains.batch)]
    [terms] = model.logp(sum=False)
    assert_allclose(np.exp(evaluate(terms)).ravel(), expected, atol=0)
    assert max(math.prod(n or 1 for n in x.type.shape) for x in ancestors([terms]) if x.owner) < 50


@pytest.mark.parametrize("path", [[1, 1, 0, 0], [1] * 9 + [0] * 5])
def test_structural_zeros_leave_the_gradient_finite(path):
    stay = pt.scalar()
    chain = DiscreteMarkovChain.dist([[1, 0], [1 - stay, stay]], init_dist=[0, 1], shape=len(path))
    gradient = evaluate(pytensor.grad(pm.logp(chain, path), stay), {stay: 0.6})
    assert_allclose(gradient, (sum(path) - 1) / 0.6 - 1 / 0.4)


@pytest.mark.parametrize("form", FORMS)
def test_logp_and_shapes_agree_with_pymc_extras(form):
    extras = pytest.importorskip("pymc_extras.distributions")
    chains = Chains(*form)
    joint = np.random.default_rng(1).dirichlet(np.ones(2**chains.n_lags), chains.batch)
    joint = joint.reshape(*chains.batch, *(2,) * chains.n_lags)
    for init_dist in (
        pm.Categorical.dist(chains.init[..., None, :]),
        extras.JointCategorical.dist(p=joint, n_lags=chains.n_lags),
    ):
        arguments = {**chains.arguments, "init_dist": init_dist, "steps": 4 - chains.n_lags}
        del arguments["start"]
        ours, theirs = (
            c.dist(**arguments) for c in (DiscreteMarkovChain, extras.DiscreteMarkovChain)
        )
        value = all_paths(2, 4)[[6, 11] if chains.batched else 6]
        assert_allclose(evaluate(pm.logp(ours, value)), evaluate(pm.logp(theirs, value)))
        assert evaluate(ours).shape == tuple(evaluate(theirs.shape))
