"""What kind of chain it is, and the chains derived from it."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_markov.chains import transforms
from pymc_markov.chains.arrays import Floats, Ints, Matrix, split_by, submatrix
from pymc_markov.chains.balance import REVERSIBILITY_TOLERANCE, balancing_law, is_balanced
from pymc_markov.chains.labels import StateFunction, StateSet, as_mask, as_weights, name_states
from pymc_markov.chains.matrices import read_transitions
from pymc_markov.chains.stationary import class_laws
from pymc_markov.chains.structure import Structure


class ClassificationMethods:
    """The matrix, its labels and its structure, on which the other methods build."""

    def __init__(
        self, P: Any, states: Iterable[Hashable] | None = None, *, orientation: str = "rows"
    ) -> None:
        matrix, self._states = read_transitions(P, states, orientation)
        # Results are cached, so the matrix must not change under them.
        (matrix if isinstance(matrix, np.ndarray) else matrix.data).flags.writeable = False
        self._structure = Structure(matrix)

    @property
    def P(self) -> Matrix:
        """The read-only transition matrix, with a row per origin: an array, or a CSR array.

        Examples
        --------
        >>> from pymc_markov import MarkovChain
        >>> MarkovChain([[0, 1], [1, 0]]).P.tolist()
        [[0.0, 1.0], [1.0, 0.0]]
        """
        return self._structure.matrix

    @property
    def states(self) -> pd.Index:
        """The labels; a ``MultiIndex`` if they are tuples of one length.

        Examples
        --------
        >>> from pymc_markov import MarkovChain
        >>> MarkovChain([[0, 1], [1, 0]], ["day", "night"]).states.tolist()
        ['day', 'night']
        """
        return self._states

    @property
    def n_states(self) -> int:
        """The number of states.

        Examples
        --------
        >>> from pymc_markov import MarkovChain
        >>> MarkovChain([[0, 1], [1, 0]]).n_states
        2
        """
        return self._structure.size

    @property
    def is_irreducible(self) -> bool:
        """Whether every state can reach every other.

        Examples
        --------
        >>> from pymc_markov import gamblers_ruin_chain
        >>> gamblers_ruin_chain(3).is_irreducible
        False
        """
        return self._structure.n_classes == 1

    @property
    def is_aperiodic(self) -> bool:
        """Whether every recurrent class has period 1.

        Examples
        --------
        >>> from pymc_markov import MarkovChain
        >>> MarkovChain([[0, 1], [1, 0]]).is_aperiodic
        False
        """
        return self.period == 1

    @property
    def converges(self) -> bool:
        """Whether the law tends to one and the same limit from every start.

        Examples
        --------
        >>> from pymc_markov import MarkovChain
        >>> MarkovChain([[0, 1], [1, 0]]).lazy().converges
        True
        """
        return self._structure.converges

    @property
    def is_doubly_stochastic(self) -> bool:
        """Whether the columns sum to 1 too, so that the uniform law is stationary.

        Examples
        --------
        >>> from pymc_markov import MarkovChain
        >>> MarkovChain([[0, 1], [1, 0]]).is_doubly_stochastic
        True
        """
        return bool(np.abs(self.P.sum(axis=0) - 1).max() < 1e-12)

    @property
    def communicating_classes(self) -> list[list[Hashable]]:
        """The sets of states that reach each other, in the order of their first states.

        Examples
        --------
        >>> from pymc_markov import gamblers_ruin_chain
        >>> gamblers_ruin_chain(3).communicating_classes
        [[0], [1, 2], [3]]
        """
        return self._label_each(self._structure.classes)

    @property
    def recurrent_classes(self) -> list[list[Hashable]]:
        """The communicating classes that are never left.

        Examples
        --------
        >>> from pymc_markov import gamblers_ruin_chain
        >>> gamblers_ruin_chain(3).recurrent_classes
        [[0], [3]]
        """
        return self._label_each(self._structure.closed_classes)

    @property
    def transient_classes(self) -> list[list[Hashable]]:
        """The communicating classes that are eventually left for good.

        Examples
        --------
        >>> from pymc_markov import gamblers_ruin_chain
        >>> gamblers_ruin_chain(3).transient_classes
        [[1, 2]]
        """
        labels = np.flatnonzero(~self._structure.is_closed)
        return self._label_each([self._structure.classes[label] for label in labels])

    @property
    def recurrent_states(self) -> list[Hashable]:
        """The states to which the chain surely returns.

        Examples
        --------
        >>> from pymc_markov import gamblers_ruin_chain
        >>> gamblers_ruin_chain(3).recurrent_states
        [0, 3]
        """
        return self.states[~self._structure.is_transient].tolist()

    @property
    def transient_states(self) -> list[Hashable]:
        """The states that are visited only finitely often.

        Examples
        --------
        >>> from pymc_markov import gamblers_ruin_chain
        >>> gamblers_ruin_chain(3).transient_states
        [1, 2]
        """
        return self.states[self._structure.is_transient].tolist()

    @property
    def absorbing_states(self) -> list[Hashable]:
        """The states that are never left.

        Examples
        --------
        >>> from pymc_markov import gamblers_ruin_chain
        >>> gamblers_ruin_chain(3).absorbing_states
        [0, 3]
        """
        return self.states[self._structure.is_alone & ~self._structure.is_transient].tolist()

    @property
    def period(self) -> int:
        """The period; with several recurrent classes, the least common multiple of theirs.

        Examples
        --------
        >>> from pymc_markov import MarkovChain
        >>> MarkovChain([[0, 1], [1, 0]]).period
        2
        """
        return math.lcm(*np.unique(self._structure.periods[self._structure.is_closed]).tolist())

    @property
    def periods(self) -> pd.Series:
        """Each state's period, or 0 if it cannot be revisited.

        Examples
        --------
        >>> from pymc_markov import gamblers_ruin_chain
        >>> gamblers_ruin_chain(3).periods.tolist()
        [1, 2, 2, 1]
        """
        return self._series(self._structure.periods[self._structure.labels], "period")

    @property
    def cyclic_classes(self) -> list[list[Hashable]]:
        """The sets of states that the one recurrent class passes through in turn.

        Examples
        --------
        >>> from pymc_markov import ehrenfest_chain
        >>> ehrenfest_chain(3).cyclic_classes
        [[0, 2], [1, 3]]
        """
        members = self._only_closed_class("cyclic_classes")
        return self._label_each([members[at] for at in split_by(self._structure.phases[members])])

    @cached_property
    def is_reversible(self) -> bool:
        """Whether every stationary law is in detailed balance, to a relative 1e-9 on each edge.

        Examples
        --------
        >>> from pymc_markov import ehrenfest_chain
        >>> ehrenfest_chain(3).is_reversible
        True
        """
        return all(
            balancing_law(submatrix(self.P, members, members), REVERSIBILITY_TOLERANCE) is not None
            for members in self._structure.larger_classes
            if not self._structure.is_transient[members[0]]
        )

    def is_reversible_for(self, law: StateFunction, rtol: float = REVERSIBILITY_TOLERANCE) -> bool:
        """Return whether ``law[i] * P[i, j] == law[j] * P[j, i]``, which makes it stationary.

        The law need not be normalised.

        Examples
        --------
        >>> from pymc_markov import MarkovChain
        >>> MarkovChain([[0.9, 0.1], [0.2, 0.8]]).is_reversible_for([2, 1])
        True
        """
        return is_balanced(self._structure.graph, as_weights(self.states, law, "law"), rtol)

    def reversed(self) -> Self:
        """Return the chain run backwards in time from stationarity.

        Examples
        --------
        >>> from pymc_markov import MarkovChain
        >>> MarkovChain([[0, 1, 0], [0, 0, 1], [1, 0, 0]]).reversed().simulate(4, start=0)
        array([0, 2, 1, 0])
        """
        if self.transient_states:
            raise ValueError(
                f"The transient states {name_states(self.transient_states)} have no past in "
                "stationarity; reverse chain.restrict(chain.recurrent_states) instead."
            )
        return type(self)(transforms.time_reversal(self.P, self._laws, self.states), self.states)

    def lazy(self, stay: float = 0.5) -> Self:
        """Return the chain that skips each step with probability ``stay``, and so has no period.

        Examples
        --------
        >>> from pymc_markov import MarkovChain
        >>> MarkovChain([[0, 1], [1, 0]]).lazy().converges
        True
        """
        if not 0 <= stay < 1:
            raise ValueError(f"stay must be at least 0 and less than 1, got {stay!r}.")
        return type(self)((1 - stay) * self.P + stay * sparse.eye_array(self.n_states), self.states)

    def restrict(self, states: StateSet) -> Self:
        """Return the chain on a set of states that is never left, such as a recurrent class.

        Examples
        --------
        >>> from pymc_markov import MarkovChain
        >>> chain = MarkovChain([[0, 1, 0], [0, 0, 1], [0, 1, 0]])
        >>> list(chain.restrict(chain.recurrent_classes[0]).states)
        [1, 2]
        """
        inside = as_mask(self.states, states, "states")
        return type(self)(transforms.restriction(self.P, inside, self.states), self.states[inside])

    def lump(self, groups: Mapping[Any, Any] | Callable[[Any], Hashable] | Iterable[Any]) -> Self:
        """Return the chain of groups of states; raise unless that is a Markov chain too.

        Parameters
        ----------
        groups
            Each state's group, as a dict, Series, list or function; or lists of states, alone or
            in a dict by the group's name.

        Examples
        --------
        >>> from pymc_markov import MarkovChain
        >>> chain = MarkovChain([[0, 0.5, 0.5], [1, 0, 0], [1, 0, 0]])
        >>> chain.lump({"hub": [0], "leaf": [1, 2]}).P
        array([[0., 1.],
               [1., 0.]])
        """
        return type(self)(*transforms.lumping(self.P, groups, self.states))

    @cached_property
    def _laws(self) -> Floats:
        return class_laws(self._structure)

    def _only_closed_class(self, what: str) -> Ints:
        if self._structure.n_closed > 1:
            raise ValueError(
                f"{what} needs a unique stationary law, but the chain has "
                f"{self._structure.n_closed} recurrent classes, those of "
                f"{name_states(self._class_names)}. Use stationary_distributions() or "
                "limit(start), or pick a class with restrict()."
            )
        return np.flatnonzero(~self._structure.is_transient)

    @property
    def _class_names(self) -> pd.Index:
        """The first state of each recurrent class, which names it."""
        labels, first = np.unique(self._structure.closed_labels, return_index=True)
        return self.states[first[labels >= 0]]

    def _label_each(self, sets: list[Ints]) -> list[list[Hashable]]:
        labels = self.states.to_numpy(dtype=object)
        return [labels[members].tolist() for members in sets]

    def _series(self, values: Floats | Ints, name: str) -> pd.Series:
        return pd.Series(values, self.states, name=name, copy=True)
