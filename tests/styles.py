"""Small models, each written in a different style.

Each function fills the model in context and returns the values of its discrete variables.
"""

import warnings

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import scipy.sparse
from pytensor.graph import Apply, Op

import pymc_markov as pmk

STYLES = {}
BITS, THREE = range(2), range(3)
Y = np.array([0.3, -1.1, 1.7, 0.6])
X = np.random.default_rng(0).normal(size=(5, 4))
P = np.array([[0.6, 0.3, 0.1], [0.1, 0.4, 0.5], [0.7, 0.2, 0.1]])


def style(function):
    STYLES[function.__name__] = function
    return function


def build(name):
    """Return a model, its discrete variables' values and a point away from any symmetry."""
    with pm.Model() as model, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        values = STYLES[name]()
    rng = np.random.default_rng(1)
    point = model.initial_point()
    for value in model.continuous_value_vars:
        point[value.name] = np.asarray(
            point[value.name] + rng.uniform(-1, 1, point[value.name].shape)
        )
    return model, values, point


def labels(n=3):
    return pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=n)


def bits(shape=4):
    return pm.Bernoulli("x", 0.4, shape=shape)


@style
def gather():
    pm.Normal("y", pm.Normal("mu", shape=3)[labels()], 1, observed=Y[:3])
    return {"z": THREE}


@style
def indexed_scale():
    z = labels()
    pm.Normal("y", pm.Normal("mu", shape=3)[z], pm.HalfNormal("s", shape=3)[z], observed=Y[:3])
    return {"z": THREE}


@style
def invalid_scale():
    z = labels()
    pm.Normal("y", 0, pt.stack([pm.HalfNormal("s"), -1.0, 2.0])[z], observed=Y[:3])
    return {"z": THREE}


@style
def slices():
    s = 2 * bits((2, 3)) - 1
    bonds = (s[1:] * s[:-1]).sum() + (s[:, 1:] * s[:, :-1]).sum()
    pm.Potential("ising", 0.3 * pm.Normal("J") * bonds)
    return {"x": BITS}


@style
def ring():
    z = labels(4)
    pm.Potential("potts", 0.7 * pt.eq(z, pt.roll(z, 1)).sum())
    return {"z": THREE}


@style
def edge_list():
    x = bits()
    pm.Potential("edges", pt.neq(x[[0, 3, 1, 2, 2]], x[[1, 0, 2, 0, 2]]) * X[:, 0])
    return {"x": BITS}


@style
def switch():
    k = pm.DiscreteUniform("k", 1, 6)
    rate = pm.math.switch(np.arange(6) < k, pm.Exponential("a", 1), pm.Exponential("b", 1))
    pm.Poisson("y", rate, observed=[3, 2, 2, 0, 1, 0])
    return {"k": range(1, 7)}


@style
def variable_slice():
    k = pm.DiscreteUniform("k", 0, 4)
    y = pt.as_tensor(Y)
    pm.Potential("fit", -((y[:k] - pm.Normal("mu")) ** 2).sum() / 2 - (y[k:] ** 2).sum() / 2)
    return {"k": range(5)}


@style
def variable_mask():
    pm.Potential("chosen", pt.sin(pt.as_tensor(Y)[bits() > 0].sum()))
    return {"x": BITS}


@style
def dot():
    pm.Normal("y", X @ (bits() * pm.Normal("beta", shape=4)), 2, observed=X[:, 0])
    return {"x": BITS}


@style
def quadratic_form():
    s = 2.0 * bits() - 1
    pm.Potential("energy", 0.2 * s @ X[:4] @ s)
    return {"x": BITS}


@style
def sparse_product():
    s = 2.0 * bits() - 1
    A = pytensor.sparse.as_sparse_variable(scipy.sparse.csr_matrix(np.eye(4, k=1) * 0.6))
    pm.Potential("energy", (s * pytensor.sparse.structured_dot(A, s[:, None])[:, 0]).sum())
    return {"x": BITS}


@style
def einsum():
    s = 2.0 * bits() - 1
    pm.Potential("energy", 0.2 * pt.einsum("i,ij,j->", s, X[:4], s))
    return {"x": BITS}


@style
def where():
    x = bits()
    pm.Normal("y", pt.where(x, Y, pt.where(Y > 0.5, x[::-1], -1.0)), observed=Y[::-1])
    return {"x": BITS}


@style
def cumsum():
    pm.Normal("y", pm.Normal("mu", shape=5)[bits().cumsum()], observed=Y)
    return {"x": BITS}


@style
def set_subtensor():
    x = bits()
    mean = pt.set_subtensor(pt.zeros(6)[1:5], x * pm.Normal("a"))
    pm.Normal("y", pt.set_subtensor(mean[[0, 2]], x[3]), observed=np.linspace(-1, 1, 6))
    return {"x": BITS}


@style
def inc_subtensor():
    totals = pt.inc_subtensor(pt.ones(3)[[0, 2, 0, 0]], bits())
    pm.Poisson("y", totals, observed=[3, 1, 0])
    return {"x": BITS}


@style
def scatter_by_label():
    counts = pt.inc_subtensor(pt.zeros(3)[labels()], 1.0)
    pm.Potential("crowding", pt.gammaln(counts + 0.5).sum())
    return {"z": THREE}


@style
def stack_and_reshape():
    a, b = pm.Bernoulli("a", 0.3), pm.Bernoulli("b", 0.6, shape=3)
    square = pt.concatenate([b, pt.stack([a])]).reshape((2, 2))
    pm.Normal("y", pm.Deterministic("mean", square - 0.5 * square.T), observed=Y.reshape(2, 2))
    return {"a": BITS, "b": BITS}


@style
def shared_covariance():
    cov = np.array([[2, 0.5], [0.5, 1]]) * pm.HalfNormal("s")
    pm.MvNormal("y", pm.Normal("mu", shape=(3, 2))[labels()], cov, observed=X[:3, :2])
    return {"z": THREE}


@style
def indexed_covariance():
    z = labels()
    cov = np.array([[2, 0.5], [0.5, 1]]) * pm.HalfNormal("s", 2, shape=(3, 1, 1))
    pm.MvNormal("y", pm.Normal("mu", shape=(3, 2))[z], cov[z], observed=X[:3, :2])
    return {"z": THREE}


@style
def table_indexed_parents():
    a, b = pm.Bernoulli("a", 0.3), pm.Categorical("b", P[0])
    c = pm.Categorical("c", pt.as_tensor(np.stack([P, P[::-1]]))[a, b])
    pm.Bernoulli("y", pt.as_tensor(P[1])[c], observed=1)
    return {"a": BITS, "b": THREE, "c": THREE}


@style
def topics():
    pm.Categorical("y", pm.Dirichlet("phi", np.ones((3, 5)))[labels()], observed=[4, 0, 4])
    return {"z": THREE}


@style
def softmax_emissions():
    pm.Categorical("y", logit_p=pm.Normal("b", shape=(3, 4))[labels()], observed=[3, 0, 1])
    return {"z": THREE}


@style
def block_model():
    z = labels()
    p = pm.Beta("p", 2, 2, shape=(3, 3))[z[:, None], z[None, :]]
    pm.Bernoulli("y", p, observed=[[1, 0, 1], [0, 0, 1], [1, 1, 0]])
    return {"z": THREE}


@style
def site_indexed_by_site():
    k = pm.Categorical("k", P[1])
    pm.Normal("y", bits(3)[k], 0.7, observed=0.9)
    return {"k": THREE, "x": BITS}


@style
def dependent_supports():
    n = pm.DiscreteUniform("n", 0, 3)
    pm.DiscreteUniform("j", 0, pm.Binomial("k", n, 0.6))
    return {"n": range(4), "k": range(4), "j": range(4)}


@style
def bounded_counts():
    a = pm.BetaBinomial("a", n=[1, 2], alpha=2, beta=1)
    b = pm.HyperGeometric("b", N=6, k=3, n=2)
    pm.Normal("y", a.sum() - b, observed=0.4)
    return {"a": THREE, "b": THREE}


@style
def ordered_and_truncated():
    o = pm.OrderedLogistic("o", pm.Normal("eta"), np.array([-0.5, 1.0]), compute_p=False)
    pm.Truncated("t", pm.Poisson.dist(1.0 + o), lower=1, upper=4)
    return {"o": THREE, "t": range(1, 5)}


@style
def censored_and_mixed():
    c = pm.Censored("c", pm.Poisson.dist(2.0), lower=None, upper=3)
    pm.ZeroInflatedBinomial("b", psi=0.7, n=2, p=0.2 + 0.2 * c)
    return {"c": range(4), "b": THREE}


@style
def zero_inflated_emissions():
    pm.ZeroInflatedPoisson("y", 0.8, pm.Gamma("mu", 4, 2, shape=3)[labels()], observed=[0, 3, 1])
    return {"z": THREE}


@style
def imputed():
    x = pm.Binomial("x", 2, pm.Beta("p", 2, 2), observed=[1, np.nan, 2, np.nan])
    pm.Normal("y", x + x[::-1], observed=Y)
    return {"x_unobserved": THREE}


@style
def named_dims():
    pm.modelcontext(None).add_coords({"item": range(3), "kind": list("abc")})
    z = pmd.Categorical("z", p=pmd.as_xtensor(P[1], dims=("kind",)), core_dims="kind", dims="item")
    mean = pmd.Normal("mu", dims="kind").isel(kind=z)
    pmd.Normal("y", mean, 1, observed=pmd.as_xtensor(Y[:3], dims=("item",)))
    return {"z": THREE}


@style
def shared_data():
    x = bits(3)
    pm.Normal("y", x[pm.Data("group", [0, 2, 2, 1])] * pm.Data("dose", Y), observed=Y)
    return {"x": BITS}


@style
def products_and_extremes():
    z = labels()
    pm.Potential("odd", 0.2 * z.prod() - z.max() * 0.5 + pt.any(z > 1) + pt.logsumexp(z * 0.5))
    return {"z": THREE}


@style
def branches():
    x = bits(2)
    pm.Normal("y", pytensor.ifelse(x[0], Y * x[1], -Y), observed=Y)
    return {"x": BITS}


@style
def empty_variable():
    pm.Normal("y", pm.Bernoulli("none", 0.3, shape=0).sum() + bits(2).sum(), observed=1.2)
    return {"none": BITS, "x": BITS}


@style
def deterministic_nodes():
    x = bits(2)
    either = pm.DiracDelta("either", x[0] | x[1])
    pm.Normal("y", pm.DiracDelta("square", (x.max() + x[0]) ** 2) - either, observed=1.2)
    return {"x": BITS, "either": BITS, "square": range(5)}


@style
def multinomial():
    pm.Multinomial("m", np.int64(3), P[1])  # PyMC 6.3 takes the log of a plain 3! in float32
    return {"m": range(4)}


@style
def check_in_unused_branch():
    n = pm.DiscreteUniform("n", 0, 3)
    pm.Potential("fit", pt.switch(n > 0, pm.logp(pm.Normal.dist(0, n), 1.0), -1.5))
    return {"n": range(4)}


@style
def hidden_chain():
    z = pmk.DiscreteMarkovChain("z", P=P, init_dist=pm.Categorical.dist(P[0]), shape=(4,))
    pm.Normal("y", pm.Normal("mu", shape=3)[z], observed=Y)
    return {"z": THREE}


@style
def scan():
    path = pytensor.scan(
        lambda x, level, a: pt.tanh(a * level + x),
        sequences=bits(),
        outputs_info=pt.zeros(()),
        non_sequences=pm.Normal("a"),
        return_updates=False,
    )
    pm.Normal("y", path, observed=Y)
    return {"x": BITS}


class LongestRun(Op):
    __props__ = ()

    def make_node(self, x):
        return Apply(self, [pt.as_tensor(x)], [pt.dscalar()])

    def perform(self, node, inputs, outputs):
        runs = "".join(map(str, inputs[0])).split("0")
        outputs[0][0] = np.asarray(float(max(map(len, runs))))


@style
def custom_op():
    pm.Normal("y", LongestRun()(bits()) * pm.Normal("a"), observed=1.2)
    return {"x": BITS}
