import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import pymc_markov as pmk
from pymc_markov.factors.evaluate import Program
from tests import brute_force, styles
from tests.inference.checks import assert_follows


def interpreted(model, output):
    program = Program(model.value_vars, [output])
    return lambda point: program(*(point[value.name] for value in model.value_vars))[0]


def as_posterior(model, point, draws):
    """Return a posterior that repeats one point of the continuous variables."""
    rvs = [rv for rv in model.free_RVs if model.rvs_to_values[rv] in model.continuous_value_vars]
    natural = pm.pytensorf.compile(
        model.value_vars,
        model.replace_rvs_by_values(rvs),
        mode="FAST_COMPILE",
        on_unused_input="ignore",
    )(*(point[value.name] for value in model.value_vars))
    values = {rv.name: x for rv, x in zip(rvs, natural, strict=True)} | {"other": np.zeros(())}
    repeated = {name: np.broadcast_to(x, (1, draws, *x.shape)) for name, x in values.items()}
    return az.from_dict({"posterior": repeated})


@pytest.mark.parametrize("name", styles.STYLES)
def test_every_style_is_summed_and_recovered_exactly(name):
    model, values, point = styles.build(name)
    states, logps = brute_force.joint(model, values, point)
    marginal = pmk.marginalize(model)
    logp = interpreted(marginal, marginal.logp())
    assert_allclose(logp(point), logsumexp(logps), atol=1e-9)

    for value in marginal.value_vars:
        direction = np.random.default_rng(0).normal(size=point[value.name].shape)
        ahead, behind = (
            logp(point | {value.name: point[value.name] + step * direction})
            for step in (1e-5, -1e-5)
        )
        slope = (interpreted(marginal, marginal.dlogp([marginal.values_to_rvs[value]]))(point) * direction.ravel()).sum()
        assert_allclose(slope, (ahead - behind) / 2e-5, atol=1e-6, rtol=1e-6)

    idata = pmk.recover(as_posterior(model, point, 2000), model=marginal, random_seed=0)
    assert_follows(brute_force.stacked(idata, values), states, softmax(logps))
