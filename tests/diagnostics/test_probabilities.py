import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special

import pymc_markov as pmk


def test_counts_are_labelled():
    law = pmk.state_probabilities({"z": [[["a", "b"], ["a", "c"]]]})
    assert law["state"].values.tolist() == ["a", "b", "c"]
    assert_allclose(law, [[1, 0, 0], [0, 0.5, 0.5]])
    with pytest.raises(ValueError, match="Choose one with var_name"):
        pmk.state_probabilities({"a": [[0]], "b": [[1]]})


def test_rao_blackwell_averages_the_law_given_the_parameters():
    y, shift = np.array([-1.0, 0.5, 9.0]), np.array([[0.5, 1.0], [2.0, 3.0]])
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=3)
        pm.Normal("y", z * pm.HalfNormal("shift"), observed=y)
    law = pmk.state_probabilities({"shift": shift, "z": np.zeros((2, 2, 3), int)}, model=model)
    expected = special.expit(y * shift[..., None] - shift[..., None] ** 2 / 2).mean(axis=(0, 1))
    assert_allclose(law.sel(state=1), expected)


def test_rao_blackwell_uses_full_conditionals_on_a_large_grid():
    rng = np.random.default_rng(0)
    field, x = rng.normal(size=(40, 40)), rng.integers(2, size=(2, 3, 40, 40))
    with pm.Model() as model:
        s = 2 * pm.Bernoulli("x", 0.5, shape=field.shape) - 1
        bonds = sum((s * pt.roll(s, 1, axis)).sum() for axis in (0, 1))
        pm.Potential("ising", 0.3 * bonds + (field * s).sum())
    neighbours = sum(np.roll(2 * x - 1, step, axis) for step in (1, -1) for axis in (2, 3))
    expected = special.expit(2 * (0.3 * neighbours + field)).mean(axis=(0, 1))
    assert_allclose(pmk.state_probabilities(x, model=model).sel(state=1), expected, rtol=1e-6)
