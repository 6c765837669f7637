"""Sum discrete variables out of a model, and draw them again afterwards."""

from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.util import RandomState, get_random_generator
from pytensor.graph import Variable
from pytensor.raise_op import CheckAndRaise

from pymc_markov.factors.graph import FactorGraph
from pymc_markov.factors.sites import discrete_rvs, is_discrete
from pymc_markov.inference.completion import Completion
from pymc_markov.inference.engine import Batch, Chain
from pymc_markov.inference.normalizer import log_normalizer
from pymc_markov.inference.recording import Recorder
from pymc_markov.inference.reduction import Reduction, natural_point
from pymc_markov.inference.surgery import lowered, submodel, substitute, typed_like
from pymc_markov.inference.trace import assemble

POTENTIAL = "summed_out"
_OUTDATED = (
    "pm.set_data has changed the shape of some data, or data that says which discrete variables "
    "depend on which. Call pmk.marginalize again."
)


class MarginalModel(pm.Model):
    """A model that remembers what was summed out of which other, for `recover`."""

    reduction: Reduction


def marginalize(
    model: pm.Model | None = None,
    var_names: Sequence[Variable | str] | Variable | str | None = None,
    *,
    bounds: Mapping[str, int] | None = None,
) -> pm.Model:
    """Return a model in which some discrete variables are summed out exactly.

    Use it with ``pm.find_MAP``, ``pm.fit`` or any sampler, and then call `recover`. Every term
    that involved these variables becomes part of one Potential, ``summed_out``. Missing
    observations that nothing depends on are left out too. The two models share their ``pm.Data``.

    Parameters
    ----------
    model : pymc.Model, optional
        By default, the model in context. It is not changed.
    var_names : variables or names, optional
        By default, all discrete free variables. A partly observed variable means its gaps.
    bounds : dict, optional
        For unbounded counts, by name: sum at least up to this value. By default the bound is chosen
        at the model's starting point. `recover` checks it at every draw.

    Raises
    ------
    ValueError
        If the sum would not fit in memory.

    Examples
    --------
    >>> import pymc_markov as pmk
    >>> with pm.Model() as model:
    ...     z = pm.Bernoulli("z", pm.Beta("share", 2, 2), shape=3)
    ...     y = pm.Normal("y", 4 * z, observed=[0.1, 3.8, 4.4])
    >>> pmk.marginalize(model, ["z"]).free_RVs
    [share]
    """
    model = pm.modelcontext(model)
    wanted = discrete_rvs(model, var_names)
    if isinstance(model, MarginalModel):
        earlier, model = model.reduction, model.reduction.model
        wanted = [model[rv.name] for rv in (*wanted, *earlier.summed, *earlier.forward)]
    reduction = Reduction(model, natural_point(model), live_data=True)
    reduction.leave_out_childless(staying=set(discrete_rvs(model, None)).difference(wanted))
    reduction.sum_out(set(wanted) - set(reduction.forward), insist=True, bounds=bounds)
    marginal = MarginalModel(model=None)
    marginal.reduction = reduction
    return reduced_model(reduction, into=marginal)


def reduced_model(reduction: Reduction, into: pm.Model | None = None) -> pm.Model:
    """Return the model of the variables that stay in the chain."""
    model, graph = reduction.model, reduction.graph
    gone, terms = {*reduction.summed, *reduction.forward}, set(reduction.terms)
    kept = {one for one, parents in reduction.parents.items() if not parents & gone} - gone
    absorbed = terms.intersection(reduction.kept)
    fixed = {rv: reduction.frozen(rv) for rv in gone}
    fixed |= {rv: model.rvs_to_values[rv] for rv in model.observed_RVs if rv in terms}
    reduced = submodel(model, kept | absorbed, absorbed=absorbed, fixed=fixed, into=into)
    if graph is not None:
        # A name of its own lets the result be marginalized again after it was cloned.
        name = POTENTIAL + "_" * sum(name.startswith(POTENTIAL) for name in model.named_vars)
        pm.Potential(name, _potential(reduction, graph, reduced), model=reduced)
    return reduced


def _potential(reduction: Reduction, graph: FactorGraph, reduced: pm.Model) -> Variable:
    """Return the log of the sum, as a function of the variables of ``reduced``."""
    stand_ins, variables = {}, {}
    for value in graph.inputs:
        rv = reduction.plain.values_to_rvs[value]
        if rv in reduction.forward:
            stand_ins[value] = reduction.frozen(rv)
        else:
            tensor = pt.tensor(dtype=rv.dtype, shape=reduction.point[rv.name].shape)
            stand_ins[value] = typed_like(rv, tensor)
            new = pt.as_tensor(reduced[rv.name], allow_xtensor_conversion=True)
            variables[tensor] = pt.specify_shape(new, tensor.type.shape)
    constant, *tables = lowered(substitute([graph.constant, *graph.tables], stand_ins))
    continuous = [tensor for tensor in variables if not is_discrete(tensor)]
    total = log_normalizer(reduction.elimination, tables, constant, continuous)
    [total] = substitute([total], variables)
    if not reduction.live_data:
        return total
    unchanged = [pt.eq(x.shape, shape).all() for x, shape in _tensors(graph.data.shapes)]
    unchanged += [
        pt.isclose(x, old, 0, 0, equal_nan=True).all() for x, old in _tensors(graph.data.frozen)
    ]
    return CheckAndRaise(ValueError, _OUTDATED)(total, *unchanged) if unchanged else total


def _tensors(data: Mapping[Variable, Any]) -> list[tuple[Variable, Any]]:
    dense = [(x, known) for x, known in data.items() if not hasattr(x.type, "format")]
    return [(pt.as_tensor(x, allow_xtensor_conversion=True), known) for x, known in dense]


def recover(
    idata: xr.DataTree,
    *,
    model: pm.Model | None = None,
    var_names: Sequence[str] | None = None,
    random_seed: RandomState = None,
) -> xr.DataTree:
    """Add exact draws of summed-out variables to a posterior, one for each of its draws.

    Parameters
    ----------
    idata : DataTree
        Its posterior holds the variables that were not summed out. It is not changed.
    model : pymc.Model, optional
        The result of `marginalize`, or the original model. By default, the model in context.
    var_names : sequence of str, optional
        What to add. By default, every free variable and Deterministic that the posterior lacks.
    random_seed : int or Generator, optional

    Returns
    -------
    DataTree
        It suits the original model, as for ``pm.sample_posterior_predictive``.

    Examples
    --------
    >>> import arviz as az, pymc_markov as pmk
    >>> with pm.Model() as model:
    ...     z = pm.Bernoulli("z", pm.Beta("share", 2, 2), shape=3)
    ...     y = pm.Normal("y", 20 * z, observed=[0.1, 19.8, 20.4])
    >>> idata = az.from_dict({"posterior": {"share": np.array([[0.6, 0.7]])}})
    >>> pmk.recover(idata, model=model).posterior["z"].values
    array([[[0, 1, 1],
            [0, 1, 1]]])
    """
    model = pm.modelcontext(model)
    posterior = idata["posterior"].to_dataset().transpose("chain", "draw", ...)
    reduction = _reduction_for(model, posterior)
    model = reduction.model
    absent = [one.name for one in model.unobserved_RVs if one.name not in posterior]
    names = recorded_names(model, absent if var_names is None else var_names)
    n_chains, n_draws = posterior.sizes["chain"], posterior.sizes["draw"]
    recorder = Recorder(Completion(reduction, names, transformed=False), n_chains * n_draws)
    records = {}
    for index, seed in enumerate(get_random_generator(random_seed).integers(2**30, size=n_chains)):
        values = {rv.name: posterior[rv.name].values[index] for rv in reduction.kept}
        chain = Chain(index, int(seed), 0, n_draws, {}, keep_tuning=False)
        records[index] = recorder.record(chain, [Batch(n_draws, False, values, {})])
    result = idata.copy()
    for name, group in assemble(model, records, {}, {}).children.items():
        if name == "posterior":
            added = group.to_dataset().assign_coords(chain=posterior.chain, draw=posterior.draw)
            result[name] = posterior.assign(added)
        else:
            result[name] = group.to_dataset()
    return result


def _reduction_for(model: pm.Model, posterior: xr.Dataset) -> Reduction:
    """Return the sums that lead to this posterior, under the model's present data."""
    known = model.reduction if isinstance(model, MarginalModel) else None
    model = known.model if known else model
    point = natural_point(model)
    reduction = Reduction(model, point)
    absent = {rv for rv in model.free_RVs if rv.name not in posterior}
    if known:
        absent |= {*known.summed, *known.forward}
    reduction.leave_out_childless(staying=set(model.free_RVs) - absent)
    for rv in reduction.kept:
        if rv in absent and not is_discrete(rv):
            raise ValueError(
                f"The posterior has no draws of {rv.name!r}, which is continuous and so cannot be "
                "recovered. Sample again, with it among var_names."
            )
        if rv not in absent and (shape := posterior[rv.name].shape[2:]) != point[rv.name].shape:
            raise ValueError(
                f"The draws of {rv.name!r} have shape {shape}, but the model's variable has shape "
                f"{point[rv.name].shape}. Pass the model and data that these draws came from."
            )
    if known and known.tails and known.graph and not known.graph.data.changed():
        return known  # so that the bounds which were sampled with are the ones checked
    point |= {rv.name: posterior[rv.name].values[0, 0] for rv in reduction.kept if rv not in absent}
    reduction.sum_out(absent - set(reduction.forward), insist=True)
    return reduction


def recorded_names(model: pm.Model, var_names: Sequence[str] | str | None) -> list[str]:
    """Return the free variables and Deterministics to store."""
    known = [one.name for one in model.unobserved_RVs]
    if var_names is None:
        return known
    wanted = [var_names] if isinstance(var_names, str) else list(var_names)
    if unknown := [name for name in wanted if name not in known]:
        raise ValueError(f"var_names has {unknown}, which the model lacks. Choose among {known}.")
    return [name for name in known if name in wanted]
