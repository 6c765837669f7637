"""PyTensor Ops around the Numba kernels that the chain distribution needs."""

import inspect
import zlib
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.tensor import TensorVariable

from pymc_markov.internals import numba_njit, register_funcify_default_op_cache_key
from pymc_markov.kernels.paths import modal_paths, random_paths
from pymc_markov.kernels.visits import visits_before_root


def _source_version(kernel: Any) -> int:
    """PyTensor's disk cache does not see a kernel's code, so its version has to."""
    return zlib.crc32(inspect.getsource(inspect.getmodule(kernel.py_func)).encode())  # type: ignore[arg-type]


class _Paths(Op):
    """One path per sequence. The inputs are those of the kernels in ``kernels.paths``."""

    __props__ = ()
    kernel: ClassVar[Any]

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(x) for x in inputs], [pt.lmatrix()])

    def infer_shape(self, node: Apply, shapes: Sequence) -> list:
        return [shapes[-1][:2]]

    def perform(self, node: Apply, inputs: Sequence, outputs: list) -> None:
        initial, transition, layout, n_lags, per_position = inputs
        outputs[0][0] = self.kernel(initial, transition, layout, int(n_lags), per_position)


class RandomPaths(_Paths):
    """Paths drawn by inverting uniforms."""

    kernel = staticmethod(random_paths)


class ModalPaths(_Paths):
    """The most probable paths through the possible states."""

    kernel = staticmethod(modal_paths)


@register_funcify_default_op_cache_key(_Paths)
def _compile_paths(op: _Paths, **kwargs: Any) -> tuple[Callable, int]:
    kernel = op.kernel

    @numba_njit(fastmath=False)
    def paths(initial: Any, transition: Any, layout: Any, n_lags: Any, per_position: Any) -> Any:
        return kernel(initial, transition, layout, n_lags.item(), per_position)

    return paths, _source_version(kernel)


class VisitsBeforeRoot(Op):
    """``kernels.visits.visits_before_root``, with its derivative."""

    __props__ = ()

    def make_node(self, moves: TensorVariable) -> Apply:
        return Apply(self, [moves.astype("float64")], [pt.dmatrix(), pt.dtensor3()])

    def infer_shape(self, node: Apply, shapes: Sequence) -> list:
        return [shapes[0][:2], shapes[0]]

    def perform(self, node: Apply, inputs: Sequence, outputs: list) -> None:
        outputs[0][0], outputs[1][0] = visits_before_root(inputs[0])

    def pullback(self, inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
        (laws, visits), (by_law, by_visits), terms = outputs, cotangents, []
        if not isinstance(by_law.type, DisconnectedType):
            # A move is worth the reward until the root from where it ends, less that from where it
            # starts. Sums of products take seconds less to compile than matrix products.
            rewards = by_law - (laws * by_law).sum(-1, keepdims=True)
            worth = (visits * rewards[:, None]).sum(-1)
            terms.append(laws[..., None] * (worth[:, None] - worth[..., None]))
        if not isinstance(by_visits.type, DisconnectedType):
            # Away from the root, visits = inv(diag(moves.sum(-1)) - moves).
            weights = visits.mT @ by_visits @ visits.mT
            terms.append(weights - pt.diagonal(weights, axis1=1, axis2=2)[..., None])
        return [sum(terms)]


@register_funcify_default_op_cache_key(VisitsBeforeRoot)
def _compile_visits(op: VisitsBeforeRoot, **kwargs: Any) -> tuple[Callable, int]:
    @numba_njit(fastmath=False)
    def visits(moves: Any) -> Any:
        return visits_before_root(moves)

    return visits, _source_version(visits_before_root)
