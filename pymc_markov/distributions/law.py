"""The law of a batch of Markov chains, as symbolic tables, and its log density."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.pytensorf import floatX
from pytensor.graph import Constant, Variable
from pytensor.tensor import TensorVariable


def lengths(x: TensorVariable) -> tuple[Any, ...]:
    """Return the shape of ``x``, with plain integers wherever its type has them."""
    return tuple(x.shape[axis] if n is None else n for axis, n in enumerate(x.type.shape))


def as_table(values: Any) -> TensorVariable:
    """Convert arrays, pandas data, or nested lists that mix numbers with tensors, to floats."""
    if isinstance(values, Variable):
        return pt.as_tensor(values).astype("floatX")
    if _holds_tensors(values):
        return pt.stack([as_table(row) for row in values])
    return pt.constant(floatX(np.asarray(values)))


def _holds_tensors(values: Any) -> bool:
    nested = isinstance(values, list | tuple)
    return any(map(_holds_tensors, values)) if nested else isinstance(values, Variable)


def safe_log(probs: TensorVariable) -> TensorVariable:
    """Return ``log(probs)``, with a gradient of 0 rather than NaN at a structural zero."""
    zero = pt.eq(probs, 0)
    return pt.switch(zero, -np.inf, pt.log(pt.switch(zero, 1, probs)))


def lookup(table: TensorVariable, states: list[TensorVariable], padding: int = 0) -> TensorVariable:
    """Index the last axes of ``table`` by ``states``, pairing off the leading axes.

    The states have ``padding`` trailing axes, such as time, that the table lacks.
    """
    leading = lengths(table)[: table.ndim - len(states)]
    mesh = [
        pt.shape_padright(pt.arange(n), len(leading) - 1 - axis + padding)
        for axis, n in enumerate(leading)
    ]
    return table[(*mesh, *states)]


@dataclass(frozen=True)
class ChainLaw:
    """Everything that fixes the probability of a path."""

    P: TensorVariable
    """``(*batch, [steps,] k, ..., k)``: probabilities, or logits if ``logits``."""
    log_init: TensorVariable
    """``(*batch, k, ..., k)``: the joint log probability of the first ``n_lags`` states."""
    start: TensorVariable
    """``(*batch,)``: the position of the first state. Earlier positions hold state 0."""
    n_lags: int
    time_varying: bool
    logits: bool

    @property
    def log_P(self) -> TensorVariable:
        return pt.special.log_softmax(self.P, axis=-1) if self.logits else safe_log(self.P)

    @property
    def probs(self) -> TensorVariable:
        return pt.special.softmax(self.P, axis=-1) if self.logits else self.P

    @property
    def core_ndims(self) -> tuple[int, int, int]:
        """The number of axes of ``P``, ``log_init`` and ``start`` that are not batch axes."""
        return self.n_lags + 1 + self.time_varying, self.n_lags, 0

    @property
    def batch_shape(self) -> tuple:
        """The shape to which the parameters' batch axes broadcast."""
        tables = zip((self.P, self.log_init, self.start), self.core_ndims, strict=True)
        batches = [lengths(table)[: table.ndim - core_ndim] for table, core_ndim in tables]
        return tuple(pt.broadcast_shape(*batches, arrays_are_shapes=True))

    def kernel_arguments(
        self, initial: TensorVariable, transition: TensorVariable, batch: tuple
    ) -> tuple:
        """Lay out tables shaped like ``log_init`` and ``P`` as ``kernels.paths`` reads them."""

        def flatten(table: TensorVariable, core_ndim: int, *core: Any) -> tuple:
            leading = lengths(table)[: table.ndim - core_ndim]
            count = math.prod(leading)
            return table.reshape((count, *core)).astype("float64"), pt.arange(count).reshape(
                leading
            )

        *origins, k = lengths(transition)[-self.n_lags - 1 :]
        n_times = lengths(transition)[-self.n_lags - 2] if self.time_varying else 1
        initial, initial_row = flatten(initial, self.n_lags, -1)
        transition, row = flatten(transition, self.core_ndims[0], n_times, math.prod(origins), k)
        layout = [pt.broadcast_to(x, batch).ravel() for x in (initial_row, row, self.start)]
        return initial, transition, pt.stack(layout, axis=1), np.int64(self.n_lags)

    def logp(self, value: TensorVariable) -> TensorVariable:
        """Return the log probability of each path in ``value``, whose last axis is time."""
        first = self._first_states(value)
        logp = lookup(self.log_init, [self._index(state) for state in first])
        counted = self._counted_transitions(value)
        logp += self._listed_transitions(value) if counted is None else counted
        return self._check(logp, value)

    @property
    def _state_axes(self) -> tuple:
        return *lengths(self.P)[-self.n_lags - 1 :], *lengths(self.log_init)[-self.n_lags :]

    @property
    def _staggered(self) -> bool:
        return not isinstance(self.start, Constant) or self.start.ndim > 0 or self.start.data != 0

    def _is_state(self, value: TensorVariable) -> TensorVariable:
        # The shortest axis keeps every index inside its table even if the checks will fail.
        inside = (value >= 0) & (value < reduce(pt.minimum, self._state_axes))
        # PyMC hands over floats when a chain is partly observed.
        return inside & pt.eq(value, pt.floor(value)) if "float" in value.dtype else inside

    def _index(self, value: TensorVariable) -> TensorVariable:
        return pt.switch(self._is_state(value), value, 0).astype("int64")

    def _first_states(self, value: TensorVariable) -> list[TensorVariable]:
        if not self._staggered:
            return [value[..., lag] for lag in range(self.n_lags)]
        start = pt.clip(self.start, 0, value.shape[-1] - self.n_lags)
        return [lookup(value, [start + lag]) for lag in range(self.n_lags)]

    def _listed_transitions(self, value: TensorVariable) -> TensorVariable:
        """One term per step, in plain tensor operations that a factor graph can read."""
        index, valid = self._index(value), self._is_state(value)
        states = [index[..., lag : lag - self.n_lags or None] for lag in range(self.n_lags + 1)]
        terms = lookup(self.log_P, states, padding=0 if self.time_varying else 1)
        if self._staggered:
            begun = pt.arange(lengths(value)[-1]) >= self.start[..., None]
            terms = pt.switch(begun[..., : -self.n_lags], terms, 0)
            valid &= begun | pt.eq(value, 0)
        return terms.sum(-1) + pt.switch(valid, 0, -np.inf).sum(-1)

    def _counted_transitions(self, value: TensorVariable) -> TensorVariable | None:
        """One term per distinct transition, if the data are fixed and that makes fewer terms."""
        fixed = isinstance(value, Constant) and isinstance(self.start, Constant)
        if self.time_varying or not fixed or value.data.shape[-1] <= self.n_lags:
            return None
        paths, begun = np.broadcast_arrays(
            value.data, np.arange(value.data.shape[-1]) >= self.start.data[..., None]
        )
        plausible = (paths >= 0) & (paths == np.floor(paths)) & (begun | (paths == 0))
        highest = paths.max(initial=0)
        if not plausible.all() or highest + 1.0 > 2 ** (62 / (self.n_lags + 1)):
            return None
        cube = (int(highest) + 1,) * (self.n_lags + 1)
        windows = np.lib.stride_tricks.sliding_window_view(paths.astype(int), len(cube), axis=-1)
        cells = np.ravel_multi_index(tuple(np.moveaxis(windows, -1, 0)), cube)
        seen, columns = np.unique(cells, return_inverse=True)
        if seen.size >= cells.shape[-1]:
            return None
        batch = cells.shape[:-1]
        offsets = np.arange(np.prod(batch, dtype=int)).reshape(*batch, 1) * seen.size
        counts = np.bincount(
            (offsets + columns).ravel(),
            begun[..., : -self.n_lags].ravel(),
            offsets.size * seen.size,
        ).reshape(*batch, seen.size)
        states = [self._index(pt.as_tensor(state)) for state in np.unravel_index(seen, cube)]
        log_P = self.log_P[(..., *states)]
        total = pt.switch(counts > 0, counts.astype(log_P.dtype) * log_P, 0).sum(-1)
        return pt.switch(self._is_state(pt.as_tensor(paths.max(-1))), total, -np.inf)

    def _check(self, logp: TensorVariable, value: TensorVariable) -> TensorVariable:
        *origins, k = self._state_axes[: self.n_lags + 1]
        steps = lengths(value)[-1] - self.n_lags
        checks = {"P must be square": pt.eq(pt.as_tensor(origins), k)}
        if self.logits:
            checks["each row of logit_P must have a finite maximum"] = ~pt.isnan(self.log_P)
        else:
            checks["P must not have negative or NaN entries"] = self.P >= 0
            checks["each row of P must sum to 1"] = pt.isclose(self.P.sum(-1), 1)
        if self.time_varying:
            n_times = lengths(self.P)[-self.n_lags - 2]
            checks["a time-varying P must have one matrix for each step"] = pt.eq(n_times, steps)
        if self._staggered:
            checks["start must lie between 0 and steps"] = (self.start >= 0) & (self.start <= steps)
        mass = pt.exp(self.log_init).sum(tuple(range(-self.n_lags, 0)))
        checks["init_dist must have one entry for each state of P"] = pt.eq(self._state_axes[-1], k)
        checks["init_dist must not have negative or NaN entries"] = ~pt.isnan(mass)
        checks["init_dist must sum to 1 over the states of P"] = pt.isclose(mass, 1)
        for message, condition in checks.items():
            logp = check_parameters(logp, condition, msg=message)
        return logp
