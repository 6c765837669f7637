"""Checks made as a chain joins a model, while the offending entry can still be named."""

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import ParameterValueError

from pymc_markov.distributions.law import ChainLaw, lookup
from pymc_markov.distributions.observations import Observations, position
from pymc_markov.distributions.ops import ModalPaths
from pymc_markov.distributions.present import fixed_entries


def check_transitions(name: str, P: np.ndarray, n_lags: int, logits: bool) -> None:
    """Refuse a ``P`` whose fixed entries are invalid. NaN stands for a random entry."""
    if len(set(P.shape[-n_lags - 1 :])) > 1:
        raise ParameterValueError(
            f"P of {name!r} must be square in its last {n_lags + 1} axes, got shape {P.shape}."
        )
    if logits:
        return
    if (P < 0).any():
        index = np.argwhere(P < 0)[0]
        raise ParameterValueError(
            f"P of {name!r} must not have negative entries, got P{position(index)} = "
            f"{P[tuple(index)]:.10g}. Pass unnormalised scores as logit_P."
        )
    totals = P.sum(-1)
    if (wrong := ~np.isclose(totals, 1) & ~np.isnan(totals)).any():
        index = np.argwhere(wrong)[0]
        by_columns = np.allclose(P.sum(-2), 1)
        remedy = "Its columns do: transpose it." if by_columns else "Divide each row by its sum."
        raise ParameterValueError(
            f"Each row of P of {name!r} must sum to 1, but P{position(index)} sums to "
            f"{totals[tuple(index)]:.10g}. {remedy}"
        )


def check_start(name: str, law: ChainLaw, k: int, steps: int) -> None:
    """Refuse an initial distribution or start times that do not fit the chain."""
    if steps < 0:
        raise ValueError(f"{name!r} needs at least {law.n_lags} states, got {steps + law.n_lags}.")
    log_init = fixed_entries(law.log_init)
    if log_init.shape[-1] != k:
        raise ParameterValueError(
            f"init_dist of {name!r} has {log_init.shape[-1]} entries, but P has {k} states."
        )
    mass = np.exp(log_init).sum(tuple(range(-law.n_lags, 0)))
    if (wrong := ~np.isclose(mass, 1) & ~np.isnan(mass)).any():
        raise ParameterValueError(
            f"init_dist of {name!r} must sum to 1 over the {k} states of P, but gives them "
            f"probability {mass[wrong][0]:.6g}."
        )
    start = fixed_entries(law.start)
    if (wrong := (start < 0) | (start > steps)).any():
        raise ParameterValueError(
            f"start of {name!r} must be a position from 0 to {steps}, got {start[wrong][0]:.0f}."
        )


def check_reachable(name: str, law: ChainLaw, data: Observations) -> None:
    """Refuse observations that have probability 0 whatever the parameters are."""
    codes, start, P = data.codes, fixed_entries(law.start), fixed_entries(law.P)
    if np.isnan(start).any():
        return
    time = np.arange(codes.shape[-1])
    begun = np.broadcast_to(time >= start[..., None], codes.shape)
    if (early := ~begun & (codes != 0).filled(False)).any():
        index = np.argwhere(early)[0]
        raise ValueError(
            f"{name}{position(index)} is observed before its sequence starts. Mask it, or lower "
            "start."
        )
    # Scores of 0 and -inf say which starts and moves can happen, which is all that matters here.
    moves = np.where((-np.inf if law.logits else 0) == P, -np.inf, 0.0)
    starts = np.where(fixed_entries(law.log_init) == -np.inf, -np.inf, 0.0)
    if moves.any():
        _check_moves(name, law, codes, moves, begun)
    k = P.shape[-1]
    if starts.any() or data.partial is not None or (moves.any() and np.ma.is_masked(codes)):
        arguments = law.kernel_arguments(
            pt.as_tensor(starts), pt.as_tensor(moves), codes.shape[:-1]
        )
        possible = data.possible(k).reshape(-1, time.size, k)
        stuck = fixed_entries(ModalPaths()(*arguments, possible)).reshape(codes.shape) < 0
        if stuck.any():
            index = tuple(np.argwhere(stuck)[0])
            states = np.flatnonzero(possible.reshape(*codes.shape, k)[index]).tolist()
            first = index[-1] == begun[index[:-1]].argmax()
            cause = "init_dist rules it out" if first else "P has no path to it from earlier states"
            raise ValueError(
                f"{name}{position(index)} is known to be in {set(states) or '{}'}, but {cause}. "
                "Correct the data, or allow it."
            )


def _check_moves(
    name: str, law: ChainLaw, codes: np.ma.MaskedArray, moves: np.ndarray, begun: np.ndarray
) -> None:
    width = law.n_lags + 1
    if codes.shape[-1] < width:
        return
    windows = np.lib.stride_tricks.sliding_window_view(codes.filled(0), width, axis=-1)
    seen = np.lib.stride_tricks.sliding_window_view(begun & ~codes.mask, width, axis=-1).all(-1)
    states = [pt.as_tensor(state) for state in np.moveaxis(windows, -1, 0)]
    scores = lookup(pt.as_tensor(moves), states, padding=0 if law.time_varying else 1)
    if (forbidden := seen & (fixed_entries(scores) < 0)).any():
        index = np.argwhere(forbidden)[0]
        move = " -> ".join(map(str, windows[tuple(index)]))
        raise ValueError(
            f"The observed transition {move} from {name}{position(index)} has probability 0 under "
            "P. Correct the data, or allow the transition."
        )
