"""Every kind of ``init_dist`` as one table: the joint log probability of the first states."""

from functools import reduce
from itertools import dropwhile
from operator import add
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.pytensorf import rvs_in_graph
from pymc.util import check_dist_not_registered
from pytensor.graph import graph_replace
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type_other import NoneConst

from pymc_markov.distributions.law import as_table, lengths, safe_log
from pymc_markov.distributions.ops import VisitsBeforeRoot
from pymc_markov.distributions.present import present_shape


def is_distribution(init_dist: Any) -> bool:
    """Tell a distribution over states from a probability vector, which may be random too."""
    return (
        isinstance(init_dist, TensorVariable)
        and init_dist.owner is not None
        and isinstance(init_dist.owner.op, RandomVariable | SymbolicRandomVariable)
        and (init_dist.name is None or "float" not in init_dist.dtype)
    )


def from_probabilities(probs: Any, n_lags: int) -> TensorVariable:
    """Draw each of the first states independently from ``probs``, of shape ``(*batch, k)``."""
    probs = as_table(probs)
    if probs.ndim == 0:
        raise ValueError(
            f"init_dist must have one probability for each state, got the scalar {probs}. "
            "To start in a known state, pass pm.DiracDelta.dist(state)."
        )
    return _independent([safe_log(probs)] * n_lags)


def from_distribution(init_dist: TensorVariable, k: Any, n_lags: int) -> TensorVariable:
    """Tabulate a distribution over one state, or over the first ``n_lags`` jointly."""
    check_dist_not_registered(init_dist)
    node = init_dist.owner
    if node.op.ndim_supp > 1:
        raise ValueError(
            f"init_dist must be over one state or a vector of them, got {node.op.ndim_supp} axes."
        )
    # Deriving a log density may clone its graph, which must not reach the model's variables.
    stand_ins = {x: x.type() for x in node.inputs if rvs_in_graph(x)}
    # Without its size the table keeps only the axes along which the parameters vary.
    size = node.op.size_param(node) if node.op.signature else None
    inputs = [NoneConst if x is size else stand_ins.get(x, x) for x in node.inputs]
    bare = node.op.make_node(*inputs).outputs[init_dist.index]

    batch = bare.type.shape[: bare.ndim - node.op.ndim_supp]
    needed = tuple(dropwhile(lambda n: n == 1, batch))

    def tabulate(values: TensorVariable, n_axes: int) -> TensorVariable:
        """Evaluate a grid of values with ``n_axes`` axes, and put those after the batch axes."""
        logp = pm.logp(bare, pt.expand_dims(values, tuple(range(n_axes, n_axes + len(batch)))))
        logp = graph_replace(logp, {new: x for x, new in stand_ins.items()}, strict=False)
        logp = pt.moveaxis(logp, range(n_axes), range(-n_axes, 0))
        logp = logp[(0,) * (len(batch) - len(needed))]
        return pt.specify_shape(logp, (*needed, *(None,) * n_axes))

    if node.op.ndim_supp == 1:
        grid = pt.stack(pt.broadcast_arrays(*_independent_axes([pt.arange(k)] * n_lags)), axis=-1)
        return tabulate(grid, n_lags)

    table = tabulate(pt.arange(k), 1)
    # The last axis of the parameters runs over the first states, as in pm.AR.
    width = 1 if table.ndim == 1 else table.type.shape[-2] or present_shape(table)[-2]
    if table.ndim == 1 or n_lags == 1 < width:
        return _independent([table] * n_lags)
    if width not in (1, n_lags):
        raise ValueError(f"init_dist covers {width} first states, but n_lags is {n_lags}.")
    return _independent([table[..., lag % width, :] for lag in range(n_lags)])


def stationary(P: TensorVariable, n_lags: int) -> TensorVariable:
    """Return the long-run law of ``n_lags`` successive states, differentiably in ``P``."""
    shape = lengths(P)
    k, n_windows = shape[-1], shape[-1] ** n_lags
    moves = pt.maximum(P, 0).reshape((-1, n_windows, k))
    if n_lags > 1:
        window = pt.arange(n_windows)[:, None]
        successor = window * k % n_windows + pt.arange(k)
        moves = pt.zeros((moves.shape[0], n_windows, n_windows))[:, window, successor].set(moves)
    law = VisitsBeforeRoot()(moves)[0].reshape(shape[:-1]).astype(P.dtype)
    return check_parameters(
        safe_log(law),
        ~pt.isnan(law),
        msg='init_dist="stationary" needs a P with a single recurrent class',
    )


def from_first_states(first: TensorVariable, k: Any, n_lags: int) -> TensorVariable:
    """Start each sequence in its own ``first`` states, of shape ``(*batch, n_lags)``."""
    certain = pt.switch(pt.eq(first[..., None], pt.arange(k)), 0, -np.inf).astype("floatX")
    return _independent([certain[..., lag, :] for lag in range(n_lags)])


def _independent_axes(vectors: list[TensorVariable]) -> list[TensorVariable]:
    axes = range(-len(vectors), 0)
    return [
        pt.expand_dims(vector, tuple(other for other in axes if other != axis))
        for axis, vector in zip(axes, vectors, strict=True)
    ]


def _independent(log_probs: list[TensorVariable]) -> TensorVariable:
    return reduce(add, _independent_axes(log_probs))
