"""Warn when the variables that stayed in the chain may not have converged."""

from collections.abc import Sequence
from types import SimpleNamespace

import xarray as xr
from pymc.stats.convergence import log_warnings, run_convergence_checks
from pytensor.graph import Variable


def warn_about_convergence(idata: xr.DataTree, variables: Sequence[Variable]) -> None:
    """Log PyMC's own warnings. What was drawn exactly, given the rest, needs no check."""
    stored = [rv for rv in variables if rv.name in idata["posterior"]]
    if stored:
        log_warnings(
            run_convergence_checks(idata, SimpleNamespace(free_RVs=stored, deterministics=[]))
        )
