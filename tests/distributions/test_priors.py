from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pymc_markov import DiscreteMarkovChain, TransitionMatrix, encode
from tests.distributions.paths import evaluate

MASK = np.array([[1, 1, 1], [1, 1, 0], [0, 0, 1]], bool)


def test_free_rows_are_dirichlet_and_the_rest_is_fixed():
    with pm.Model() as model:
        P = TransitionMatrix("P", mask=MASK, a=[0.5, 2, 3], stickiness=4)
    [value], free = model.value_vars, np.array([0.3, -1.0, 0.7])
    transform = model.rvs_to_transforms[P]
    rows = transform.backward(value)
    matrix = evaluate(rows, {value: free})
    assert_allclose(matrix.sum(axis=1), 1)
    assert not matrix[~MASK].any()
    assert_allclose(evaluate(transform.forward(rows), {value: free}), free)

    coordinates = rows[[0, 0, 1], [0, 1, 0]]
    jacobian = evaluate(
        pytensor.gradient.jacobian(coordinates, value, vectorize=True), {value: free}
    )
    density = stats.dirichlet.pdf(matrix[0], [4.5, 2, 3]) * stats.beta.pdf(matrix[1, 0], 0.5, 6)
    assert_allclose(
        np.exp(evaluate(model.logp(), {value: free})), density * abs(np.linalg.det(jacobian))
    )
    assert np.isfinite(evaluate(model.dlogp(), {value: free})).all()
    assert evaluate(pm.logp(P, np.full((3, 3), 1 / 3)))[1] == -np.inf


def test_draws_have_beta_margins():
    """The Kolmogorov-Smirnov test raises a false alarm once in 1e6, and catches a wrong shape."""
    with pm.Model():
        P = TransitionMatrix("P", mask=MASK, a=[0.5, 2, 3], stickiness=1)
    draws = pm.draw(P, 3000, random_seed=1, mode="FAST_COMPILE")
    assert not draws[:, ~MASK].any()
    assert stats.kstest(draws[:, 1, 0], stats.beta(0.5, 3).cdf).pvalue > 1e-6
    assert stats.kstest(draws[:, 1, 0], stats.beta(0.5, 2).cdf).pvalue < 1e-6


def test_labels_align_the_mask_and_name_the_axes():
    mask = pd.DataFrame(MASK, list("abc"), list("abc")).loc[list("cab"), list("bca")]
    with pm.Model(coords={"group": range(2)}) as model:
        P = TransitionMatrix("P", list("abc"), mask=mask, dims=("group", "from", "to"))
    assert model.coords["from"] == model.coords["to"] == tuple("abc")
    assert ((pm.draw(P, random_seed=1, mode="FAST_COMPILE") > 0) == [MASK, MASK]).all()


def test_rainfall_has_its_conjugate_posterior():
    days = pd.read_csv(Path(__file__).parents[2] / "examples/data/alofi_rain.csv", dtype=str)
    codes, states = encode(days.iloc[:, -1])
    with pm.Model() as model:
        P = TransitionMatrix("P", states)
        DiscreteMarkovChain("rain", P, init_dist="observed", observed=codes)
    counts = np.array([[362, 126, 60], [136, 90, 68], [50, 79, 124]])
    logp, [value] = model.logp(jacobian=False), model.value_vars
    ratios = []
    for matrix in np.random.default_rng(0).dirichlet(np.ones(3), (5, 3)):
        exact = sum(map(stats.dirichlet.logpdf, matrix, counts + 1))
        free = evaluate(model.rvs_to_transforms[P].forward(matrix))
        ratios.append(evaluate(logp, {value: free}) - exact)
    assert np.ptp(ratios) < 1e-9
    best = evaluate(model.rvs_to_transforms[P].forward(counts / counts.sum(1, keepdims=True)))
    assert_allclose(evaluate(model.observedlogp, {value: best}), -1040.4185, atol=1e-4)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({}, "positive number or distinct labels"),
        ({"states": ["a", "a"]}, "distinct labels"),
        ({"states": 2, "mask": MASK}, r"shape \(2, 2\)"),
        ({"mask": [[0.9, 0.1], [0.5, 0.5]]}, "booleans"),
        ({"states": ["a", "b"], "mask": [[1, 1], [0, 0]]}, "nothing after state 'b'"),
        ({"states": 2, "a": [[1, 0], [1, 1]]}, r"P\[0, 1\] must be positive"),
        ({"states": 2, "dims": ("state", "state")}, "apart"),
        ({"states": 2, "dims": ("group", "from", "to")}, "no dimension 'group'"),
        ({"states": ["a", "b"], "stickiness": pd.Series({"a": 1, "c": 2})}, "not the states"),
    ],
)
def test_bad_arguments_are_explained(kwargs, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        TransitionMatrix("P", **kwargs)
