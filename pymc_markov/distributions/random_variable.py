"""The random variable behind ``DiscreteMarkovChain``, and what PyMC asks of it."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.pytensorf import normalize_rng_param, resolve_shapes
from pytensor.graph import Apply
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import infer_static_shape
from pytensor.tensor.random.utils import normalize_size_param

from pymc_markov.distributions.law import ChainLaw, lengths
from pymc_markov.distributions.ops import ModalPaths, RandomPaths
from pymc_markov.internals import register_logp, register_resizing, register_support_point


class DiscreteMarkovChainRV(SymbolicRandomVariable):
    """A batch of paths. The inputs are ``rng, size, P, log_init, start, steps, evidence``.

    ``evidence`` masks the states that observations leave open. It changes neither the draws nor the
    log density: it is here because PyMC starts the missing states of a partly observed variable at
    the support point of the whole, which therefore has to agree with the observed ones.
    """

    name = "discrete_markov_chain"
    ndim_supp = 1
    _print_name = ("DiscreteMC", "\\operatorname{DiscreteMC}")

    def __init__(
        self, *args: Any, n_lags: int, time_varying: bool, logits: bool, **kwargs: Any
    ) -> None:
        self.n_lags, self.time_varying, self.logits = n_lags, time_varying, logits
        window = ",".join("k" * n_lags)
        self.extended_signature = (
            f"[rng],[size],({'s,' * time_varying}{window},k),({window}),(),(),(u,v)->[rng],(t)"
        )
        super().__init__(*args, **kwargs)

    @classmethod
    def rv_op(
        cls,
        P: Any,
        log_init: Any,
        start: Any,
        steps: Any,
        evidence: Any = None,
        *,
        size: Any = None,
        rng: Any = None,
        **form: Any,
    ) -> TensorVariable:
        """Build the variable. ``form`` holds ``n_lags``, ``time_varying`` and ``logits``."""
        evidence = np.ones((1, 1), bool) if evidence is None else evidence
        parameters = [pt.as_tensor(x) for x in (P, log_init, start, steps, evidence)]
        parameters[3] = parameters[3].astype("int64")
        inputs = [normalize_rng_param(rng), normalize_size_param(size), *parameters]
        inner = [x.type() for x in inputs]

        law = ChainLaw(*inner[2:5], **form)
        shape = _path_shape(law, inner[1], inner[5])
        next_rng, uniforms = pt.random.uniform(size=shape, rng=inner[0], return_next_rng=True)
        arguments = law.kernel_arguments(pt.exp(law.log_init), law.probs, shape[:-1])
        paths = RandomPaths()(*arguments, uniforms.reshape((-1, shape[-1]))).reshape(shape)

        outer_shape = _path_shape(ChainLaw(*inputs[2:5], **form), inputs[1], inputs[5])
        paths = pt.specify_shape(paths, infer_static_shape(outer_shape)[1])
        return cls(inputs=inner, outputs=[next_rng, paths], **form)(*inputs)

    def rebuild_rv(self, *parameters: Any, **kwargs: Any) -> TensorVariable:
        kwargs |= {"n_lags": self.n_lags, "time_varying": self.time_varying, "logits": self.logits}
        return self.rv_op(*parameters, **kwargs)

    def update(self, node: Apply) -> dict:
        return {node.inputs[0]: node.outputs[0]}

    def law(self, inputs: Any) -> ChainLaw:
        """Return the law that a node's inputs describe."""
        P, log_init, start = inputs[2:5]
        return ChainLaw(P, log_init, start, self.n_lags, self.time_varying, self.logits)

    def n_states(self, node: Apply) -> TensorVariable:
        """Return the number of states as a symbolic scalar."""
        return pt.as_tensor(lengths(node.inputs[2])[-1], dtype="int64")


def _path_shape(law: ChainLaw, size: TensorVariable, steps: TensorVariable) -> tuple:
    return *(law.batch_shape if rv_size_is_none(size) else size), steps + law.n_lags


@register_resizing(DiscreteMarkovChainRV)
def _resize(op: DiscreteMarkovChainRV, rv: TensorVariable, new_size: Any, expand: bool) -> Any:
    _, size, *parameters, steps, _ = inputs = rv.owner.inputs
    if expand:
        new_size = (*new_size, *_path_shape(op.law(inputs), size, steps)[:-1])
    return op.rebuild_rv(*parameters, steps, size=new_size)


@register_logp(DiscreteMarkovChainRV)
def _logp(op: DiscreteMarkovChainRV, values: Any, *inputs: Any, **kwargs: Any) -> TensorVariable:
    logp, size = op.law(inputs).logp(values[0]), inputs[1]
    if not rv_size_is_none(size) and logp.ndim < size.type.shape[0]:
        return pt.broadcast_to(logp, resolve_shapes(tuple(size)))
    return logp


@register_support_point(DiscreteMarkovChainRV)
def _mode(op: DiscreteMarkovChainRV, rv: TensorVariable, *inputs: Any) -> TensorVariable:
    _, size, *_, steps, evidence = inputs
    law = op.law(inputs)
    shape, k = _path_shape(law, size, steps), lengths(law.P)[-1]
    possible = pt.broadcast_to(evidence, (*shape, k)).reshape((-1, shape[-1], k))
    paths = ModalPaths()(*law.kernel_arguments(law.log_init, law.log_P, shape[:-1]), possible)
    # Where these parameters allow no path, any state will do: PyMC then reports a logp of -inf.
    return pt.maximum(paths, 0).reshape(shape)
