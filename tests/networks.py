"""The Asia network of Lauritzen and Spiegelhalter (1988)."""

from pathlib import Path

import pymc as pm
import pytensor.tensor as pt

DATA = Path(__file__).parents[1] / "examples" / "data"


def asia(**observed):
    """Return the network, given the values of some nodes. ``either`` is a deterministic OR."""

    def node(name, table, *parents):
        return pm.Bernoulli(name, pt.as_tensor(table)[parents], observed=observed.get(name))

    with pm.Model() as model:
        tub = node("tub", [0.01, 0.05], node("asia", 0.01))
        smoke = node("smoke", 0.5)
        lung = node("lung", [0.01, 0.1], smoke)
        bronc = node("bronc", [0.3, 0.6], smoke)
        either = node("either", [[0.0, 1.0], [1.0, 1.0]], lung, tub)
        node("xray", [0.05, 0.98], either)
        node("dysp", [[0.1, 0.7], [0.8, 0.9]], bronc, either)
    return model
