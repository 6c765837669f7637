"""The exact Metropolis-Hastings chain of a target and a proposal."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_markov.chains.arrays import entry_rows, with_entries
from pymc_markov.chains.labels import StateFunction, as_values, as_weights, find, state_index
from pymc_markov.chains.markov_chain import MarkovChain
from pymc_markov.chains.matrices import read_transitions


def metropolize(
    target: StateFunction,
    proposal: Any,
    states: Iterable[Hashable] | None = None,
    *,
    log: bool = False,
    orientation: str = "rows",
) -> MarkovChain:
    """Return the chain that proposes a move and accepts it by the Metropolis-Hastings rule.

    A move from i to j is accepted with probability ``min(1, s[j] p[j, i] / (s[i] p[i, j]))``, and
    always if ``s[i]`` is 0. The chain is reversible for the target ``s``.

    Parameters
    ----------
    target
        Each state's weight, which need not be normalised: a vector, a dict or Series, or a
        function of the state.
    proposal
        A :class:`MarkovChain`, or a matrix in any form that it takes.
    states, orientation
        As for :class:`MarkovChain`. A labelled target lends its labels to an unlabelled proposal.
    log
        Whether ``target`` holds log weights, which may be ``-inf``.

    Examples
    --------
    >>> metropolize([1, 4], [[0, 1], [1, 0]]).P
    array([[0.  , 1.  ],
           [0.25, 0.75]])
    """
    if isinstance(proposal, MarkovChain):
        matrix, labels = proposal.P, proposal.states
        if states is not None:
            matrix, labels = read_transitions(matrix, states, "rows", "proposal")
    else:
        matrix, labels = read_transitions(proposal, states, orientation, "proposal")
    if isinstance(target, Mapping | pd.Series) and isinstance(labels, pd.RangeIndex):
        own = state_index(target.keys())
        if len(own) == len(labels) and (find(labels, own) < 0).any():
            labels = own

    moves = sparse.csr_array(matrix)
    origins, ends = entry_rows(moves), moves.indices
    with np.errstate(all="ignore"):
        reverse_odds = moves[ends, origins] / moves.data
        if log:
            weights = as_values(labels, target, "target", fill=-np.inf)
            is_impossible = weights == -np.inf
            ratios = np.exp(weights[ends] - weights[origins]) * reverse_odds
        else:
            weights = as_weights(labels, target, "target")
            is_impossible = weights == 0
            ratios = weights[ends] / weights[origins] * reverse_odds
    if weights.ndim != 1 or is_impossible.all():
        raise ValueError("target must hold one log weight per state, not all of them -inf.")
    # A ratio that is 1 but for rounding must not leave a self-loop, which would hide a period.
    is_sure = is_impossible[origins] | (ratios > 1 - 1e-15)
    accepted = moves.data * np.where(is_sure, 1.0, np.nan_to_num(ratios))
    rejected = np.bincount(origins, moves.data - accepted)
    chain = with_entries(moves, accepted) + sparse.diags_array(rejected)
    return MarkovChain(chain.toarray() if isinstance(matrix, np.ndarray) else chain, labels)
