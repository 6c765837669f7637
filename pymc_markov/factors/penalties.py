"""Read a huge penalty, as in ``switch(allowed, 0, -1e10)``, as the constraint that it stands for.

As a number it would be a plateau on which no search finds the allowed states, a wall that no move
is planned across, and the end of all digits in any sum that it passes through.
"""

from collections.abc import Collection

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.math import Sum

_LEAST_PENALTY = 1e6


def harden(logp: Variable, sites: Collection[Variable]) -> Variable:
    """Return ``logp`` with ``-inf`` for its huge penalties on ``sites``, or itself if it has none.

    A penalty that other variables have a say in is kept, since their steps may incur it.
    """

    def is_about_sites(condition: Variable) -> bool:
        roots = [root for root in graph_inputs([condition]) if not isinstance(root, Constant)]
        return bool(roots) and all(root in sites for root in roots)

    if (node := logp.owner) is None:
        return logp
    op, inputs = _operation(logp), node.inputs
    if isinstance(op, ps.Mul) and len(inputs) == 2:
        for weight, count in inputs, inputs[::-1]:
            if _is_penalty(weight) and _is_count(count) and is_about_sites(count):
                return pt.switch(pt.eq(count, 0), pt.zeros_like(weight), -np.inf)
    if isinstance(op, Sum | ps.Add):
        inputs = [harden(x, sites) for x in inputs]
    elif isinstance(op, ps.Switch) and is_about_sites(inputs[0]):
        inputs = [inputs[0]] + [
            pt.constant(np.full_like(x.data, -np.inf, float))
            if _is_penalty(x)
            else harden(x, sites)
            for x in inputs[1:]
        ]
    return logp if inputs == node.inputs else node.op(*inputs)


def _operation(variable: Variable) -> object:
    op = variable.owner.op if variable.owner else None
    return getattr(op, "scalar_op", op) if isinstance(op, pt.elemwise.Elemwise) else op


def _is_penalty(variable: Variable) -> bool:
    if not isinstance(variable, Constant):
        return False
    return bool(((variable.data <= -_LEAST_PENALTY) & np.isfinite(variable.data)).all())


def _is_count(variable: Variable) -> bool:
    """Say whether ``variable`` is a whole number that cannot be negative."""
    op = _operation(variable)
    if isinstance(op, ps.Sqr | ps.Abs):
        return variable.dtype.startswith("int")
    if isinstance(op, ps.Sub):
        whole, part = variable.owner.inputs
        return (
            isinstance(whole, Constant) and bool((whole.data == 1).all()) and part.dtype == "bool"
        )
    if variable.dtype == "bool":
        return True
    return isinstance(op, Sum | ps.Add | ps.Cast) and all(map(_is_count, variable.owner.inputs))
