import pytest

from pymc_markov.factors import tables, untabulated


@pytest.fixture
def without_tables(monkeypatch):
    """Treat the terms of several sites in a small model as those of a large one."""
    monkeypatch.setattr(tables, "_SMALL_TABLE", 0)
    monkeypatch.setattr(tables, "_MAX_ROWS", {0: 1, 1: 2**20})
    monkeypatch.setattr(tables, "_MAX_ROWS_OF_MANY_SITES", 0)
    monkeypatch.setattr(untabulated, "_MAX_UNROLLED", 1)
