"""Exact answers from the model's own log density, one joint state at a time."""

from itertools import product

import numpy as np
from pymc.pytensorf import compile as compile_pymc
from scipy.special import softmax


def log_density(model):
    """Return PyMC's log density as a function of a point, without compiling to machine code."""
    function = compile_pymc(
        model.value_vars, model.logp(), mode="FAST_COMPILE", on_unused_input="ignore"
    )
    return lambda point: float(function(*(point[value.name] for value in model.value_vars)))


def joint(model, values, point=None):
    """Return every joint state, as a row of site values, and its log density.

    ``values`` maps each variable's name to the values that its elements may take.
    """
    point = dict(point or model.initial_point())
    logp = log_density(model)
    shapes = {name: np.shape(point[name]) for name in values}
    sizes = [int(np.prod(shape)) for shape in shapes.values()]
    choices = [values[name] for name, n in zip(values, sizes, strict=True) for _ in range(n)]
    states = np.array(list(product(*choices)))
    logps = []
    with np.errstate(all="ignore"):
        for state in states:
            parts = np.split(state, np.cumsum(sizes)[:-1])
            for (name, shape), part in zip(shapes.items(), parts, strict=True):
                point[name] = part.reshape(shape)
            logps.append(logp(point))
    return states, np.array(logps)


def distribution(model, values, point=None):
    """Return the possible joint states and their probabilities."""
    states, logps = joint(model, values, point)
    possible = logps > -np.inf
    return states[possible], softmax(logps[possible])


def stacked(idata, names):
    """Return draws as an array of shape (chain, draw, site)."""
    arrays = [idata.posterior[name].values for name in names]
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in arrays], axis=-1)
