"""Describe a chain in words, for a terminal and for a notebook."""

from html import escape

import pandas as pd

from pymc_markov.chains.arrays import to_dense
from pymc_markov.chains.labels import name_states
from pymc_markov.chains.methods.classification import ClassificationMethods

MAX_SHOWN_STATES = 12


def as_text(chain: ClassificationMethods) -> str:
    lines = _summary(chain)
    if chain.n_states <= MAX_SHOWN_STATES:
        lines.append(_table(chain).to_string())
    return "\n".join(lines)


def as_html(chain: ClassificationMethods) -> str:
    title, *lines = map(escape, _summary(chain))
    table = _table(chain).to_html(border=0) if chain.n_states <= MAX_SHOWN_STATES else ""
    return f"<div><p><strong>{title}</strong><br>{'<br>'.join(lines)}</p>{table}</div>"


def _table(chain: ClassificationMethods) -> pd.DataFrame:
    labels = [str(state) for state in chain.states]
    return pd.DataFrame(to_dense(chain.P), labels, labels).map("{:.4g}".format)


def _count(number: int, singular: str, plural: str) -> str:
    return f"{number:,} {singular if number == 1 else plural}"


def _summary(chain: ClassificationMethods) -> list[str]:
    structure = chain._structure
    kind = ["irreducible"]
    if not chain.is_irreducible:
        kind = ["reducible", _count(structure.n_closed, "recurrent class", "recurrent classes")]
        n_transient = int(structure.is_transient.sum())
        kind.append(_count(n_transient, "transient state", "transient states"))
    kind.append("aperiodic" if chain.is_aperiodic else f"period {chain.period}")
    if chain.is_irreducible:
        kind.append("reversible" if chain.is_reversible else "not reversible")
    lines = [f"MarkovChain with {_count(chain.n_states, 'state', 'states')}: {', '.join(kind)}"]
    if chain.n_states > MAX_SHOWN_STATES:
        lines.append(f"States: {name_states(chain.states)}")
    if not chain.is_irreducible and (absorbing := chain.absorbing_states):
        lines.append(f"Absorbing: {name_states(absorbing)}")
    return [*lines, _convergence(chain.is_aperiodic, structure.n_closed == 1)]


def _convergence(is_aperiodic: bool, has_unique_law: bool) -> str:
    if is_aperiodic and has_unique_law:
        return "Converges to its one stationary law from every start."
    if is_aperiodic:
        return "Has several stationary laws; the limit depends on the start."
    laws = "one stationary law" if has_unique_law else "several stationary laws"
    return f"Has {laws}, but is periodic: from some starts it never converges."
