"""The Gibbs sampler that draws connected sites jointly."""

from math import prod

import numpy as np
from pymc.distributions.distribution import PartialObservedRV
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import Competence
from pytensor.graph import Variable

from pymc_markov.distributions.random_variable import DiscreteMarkovChainRV
from pymc_markov.kernels.elimination import cheap_blocks
from pymc_markov.steps.base import SiteStep
from pymc_markov.steps.blocks import MAX_COST_PER_SITE, Block
from pymc_markov.steps.density import Density
from pymc_markov.steps.moves import Moves, scan_over
from pymc_markov.steps.zeros import TableZeros


class BlockGibbs(SiteStep):
    """Draw each connected group of discrete elements from its exact joint conditional.

    On a hidden chain this is forward filtering and backward sampling. A group that costs too much
    is cut into large blocks that do not, such as the chains of a factorial model. Elements with
    unbounded supports, or in terms too large to tabulate, also get the updates of `Gibbs`.

    ``pm.sample`` picks this step for a latent or partly observed `DiscreteMarkovChain`.

    Parameters
    ----------
    vars : variable, name or list of them, optional
        By default, all unobserved discrete variables.
    **options
        PyMC's ``model``, ``rng``, ``initial_point`` and ``compile_kwargs``.

    Examples
    --------
    Ten bits that all but have to agree still flip together:

    >>> import pymc as pm
    >>> with pm.Model():
    ...     x = pm.Bernoulli("x", 0.5, shape=10)
    ...     _ = pm.Potential("glue", 20.0 * pm.math.eq(x[1:], x[:-1]))
    ...     idata = pm.sample(2000, step=BlockGibbs(), chains=1, random_seed=1, quiet=True)
    >>> round(idata.posterior["x"].mean().item(), 1)
    0.5
    """

    name = "block_gibbs"
    _table_limit = 2**16

    def _own_moves(self, density: Density, zeros: TableZeros) -> Moves:
        families, sizes = density.graph.families, density.sites.size
        is_joined = np.zeros(sizes.size, bool)
        for family in families:
            is_joined[family.scopes] |= len(family.shape) > 1
        in_blocks = density.is_tabulated & (is_joined | ~density.has_terms)
        # A chain is always affordable: eliminating it costs no more than reading its tables.
        budget = max([MAX_COST_PER_SITE, *(2 * prod(family.shape) for family in families)])
        scopes = [family.scopes for family in families]
        parts = cheap_blocks(np.where(in_blocks, sizes, 1), scopes, budget)
        blocks = [Block(density, part[in_blocks[part]]) for part in parts if in_blocks[part].any()]
        others = np.flatnonzero(~in_blocks | density.has_terms)
        return Moves(density, scan_over(others), blocks=blocks)

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        node = var.owner
        if isinstance(node.op, PartialObservedRV):
            node = node.inputs[0].owner
        is_chain = isinstance(node.op, DiscreteMarkovChainRV)
        return Competence.IDEAL if is_chain else Competence.INCOMPATIBLE


# Of equally competent steps, PyMC takes the first.
STEP_METHODS.insert(0, BlockGibbs)
