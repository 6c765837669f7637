"""Fast, exact and checkable discrete variables and Markov chains for PyMC."""

from pymc_markov.chains import *  # noqa: F403
from pymc_markov.diagnostics import *  # noqa: F403
from pymc_markov.distributions import *  # noqa: F403
from pymc_markov.exact import *  # noqa: F403
from pymc_markov.inference import *  # noqa: F403
from pymc_markov.steps import *  # noqa: F403
from pymc_markov.version import __version__ as __version__
