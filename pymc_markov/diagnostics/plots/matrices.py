"""Plots of a chain's transition matrix and of its spectrum."""

import math
from typing import Any

import numpy as np
from arviz_plots import PlotCollection
from scipy import sparse

from pymc_markov.chains import MarkovChain
from pymc_markov.diagnostics.plots.canvas import (
    INK,
    PALE,
    SMALL,
    Canvas,
    brief,
    join_labels,
    shade_probabilities,
)

MAX_NUMBERED_STATES = 12
MAX_BLOCKS = 250


def as_chain(chain: Any) -> MarkovChain:
    return chain if isinstance(chain, MarkovChain) else MarkovChain(chain)


def plot_transition_matrix(chain: Any, **options: Any) -> PlotCollection:
    """Plot a transition matrix, with a row for each origin. Impossible moves are left blank.

    Past 250 states, each square shows the largest probability in a block of states.

    Parameters
    ----------
    chain : MarkovChain or matrix
    **options
        As for :func:`plot_comparison`. The visuals are "probability", "number" and "legend".

    Examples
    --------
    >>> plot = plot_transition_matrix(MarkovChain([[0.9, 0.1], [0.2, 0.8]], ["dry", "wet"]))
    """
    chain = as_chain(chain)
    n, moves = chain.n_states, sparse.coo_array(chain.P)
    side = min(n, MAX_BLOCKS)
    blocks = np.zeros((side, side))
    np.maximum.at(blocks, tuple(np.array(moves.coords, np.int64) * side // n), moves.data)
    inches = float(np.clip(2 + 0.4 * n, 3, 5.6))
    canvas = Canvas(["transition matrix"], (inches + 0.5, inches), **options)
    shade_probabilities(canvas, 0, blocks[::-1], (-0.5, n - 0.5, 0.5 - n, 0.5), MAX_BLOCKS)
    if n <= MAX_NUMBERED_STATES:
        for row, column in np.argwhere(blocks):
            p = blocks[row, column]
            color = "#ffffff" if p > 0.3 * blocks.max() else "#000000"
            canvas.text(0, "number", column, -row, brief(p), color=color, size=SMALL - n // 6)
    labels = join_labels(chain.states)
    most = 32 if n <= 32 else 12
    canvas.ticks(0, "x", labels, most=most, room=math.floor(10 * inches))
    canvas.ticks(0, "y", labels, -np.arange(n), most=most)
    canvas.label(0, x="to", y="from")
    canvas.square(0)
    return canvas.finish()


def plot_spectrum(chain: Any, k: int | None = None, **options: Any) -> PlotCollection:
    """Plot a chain's eigenvalues in the complex plane.

    The inner circle has the second largest modulus. The nearer it is to the unit circle, the
    slower the chain forgets its start.

    Parameters
    ----------
    chain : MarkovChain or matrix
    k : int, optional
        How many eigenvalues to plot, as for :meth:`MarkovChain.eigenvalues`.
    **options
        As for :func:`plot_comparison`. The visuals are "eigenvalue", "circle", "gap" and "legend".

    Examples
    --------
    >>> plot = plot_spectrum([[0.1, 0.9, 0], [0, 0.1, 0.9], [0.9, 0, 0.1]])
    """
    chain = as_chain(chain)
    values, gap = chain.eigenvalues(k), chain.spectral_gap
    canvas = Canvas(["spectrum"], (5, 4), **options)
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 200))
    canvas.segments(0, "axes", [[-1, 1], [0, 0]], [[0, 0], [-1, 1]], color=PALE, width=0.6)
    for visual, points, color in (("circle", circle, INK), ("gap", (1 - gap) * circle, "C1")):
        canvas.draw(0, visual, "line", points.real, points.imag, color=color, width=1)
    size = float(np.clip(1200 / values.size, 14, 45))
    canvas.draw(0, "eigenvalue", "scatter", values.real, values.imag, color="C0", size=size)
    shown = f" ({values.size} of {chain.n_states} eigenvalues)" * (values.size < chain.n_states)
    canvas.label(0, f"Spectral gap {gap:.3g}{shown}", "real part", "imaginary part")
    for axis in "xy":
        canvas.ticks(0, axis, [-1, -0.5, 0, 0.5, 1], np.linspace(-1, 1, 5))
    canvas.limits(0, (-1.08, 1.08), (-1.08, 1.08))
    canvas.square(0)
    canvas.legend([("eigenvalue", "C0", 5), ("unit circle", INK, 1), ("1 - gap", "C1", 1)])
    return canvas.finish()
