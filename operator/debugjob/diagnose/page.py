"""A verdict as one page that can be handed on: no script, nothing fetched, and no values or environment."""

from collections import defaultdict
from html import escape

from ..wire.ranks import format_ranks
from ..wire.text import printable
from .evidence import Collective, Evidence
from .stances import Stance, stances_of
from .tree import lines, merge
from .verdict import Verdict

_RECENT = 12
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem } h2 { font-size: 1.1rem; margin-top: 2rem }
pre, .scroll { overflow-x: auto } pre, code, td { font: 13px/1.5 ui-monospace, monospace }
table { border-collapse: collapse } td, th { border: 1px solid #8886; padding: .2rem .6rem; text-align: left }
#ranks { display: flex; flex-wrap: wrap; gap: 4px; padding: 0; list-style: none }
#ranks li { width: 5.5rem; padding: .3rem; text-align: center; border-radius: 4px; background: #8883 }
#ranks small { display: block } #ranks .waiting, td.waiting { background: #e9a23b55 }
#ranks .working { background: #3a935555 }
#ranks .culprit { background: #c0392b; color: white }
"""


def _text(value: object) -> str:
    return escape(printable(str(value)))


def page(evidence: Evidence, verdict: Verdict) -> str:
    name, stances = evidence.snapshot.job.metadata.name, stances_of(evidence)
    places = [
        f"<li>rank {c.rank} ({_text(c.pod.name)})"
        + (f": {_text(c.place.file)}:{c.place.line} <code>{_text(c.place.source)}</code>" if c.place else "")
        for c in verdict.culprits[:16]
    ]
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
            f"<title>{_text(name)}: {verdict.verdict}</title><style>{_STYLE}</style>",
            f"<h1>{_text(name)}: {verdict.verdict} ({verdict.kind})</h1><p id='summary'>{_text(verdict.summary)}</p>",
            f"<ul id='culprits'>{''.join(places)}</ul>",
            f"<ul>{''.join(f'<li>{_text(line)}' for line in verdict.evidence)}</ul>",
            f"<p>Next: {_text(verdict.advice)}</p>",
            f"<h2>Ranks</h2><ol id='ranks'>{_grid(evidence, stances, verdict)}</ol>",
            f"<h2>Stacks</h2><pre id='stacks'>{_text(chr(10).join(lines(merge(evidence))))}</pre>",
            f"<h2>Recent collectives</h2><div class='scroll'>{_collectives(stances)}</div></html>",
        ]
    )


def _grid(evidence: Evidence, stances: list[Stance], verdict: Verdict) -> str:
    per_pod = evidence.snapshot.job.spec.processes_per_pod
    cells = {rank.rank * per_pod: (rank.state.lower(), "") for rank in evidence.snapshot.status.ranks or ()}
    for stance in stances:
        state = "waiting" if stance.is_waiting else "idle" if stance.is_idle else stance.cause.outlook
        cells[stance.rank] = ("blocked" if state == "unsure" else state, stance.describe())
    cells |= {culprit.rank: ("culprit", cells.get(culprit.rank, ("", ""))[1]) for culprit in verdict.culprits}
    return "".join(
        f"<li class='{state}' title='{_text(words)}'>{rank}<small>{state}</small>"
        for rank, (state, words) in sorted(cells.items())
    )


def _collectives(stances: list[Stance]) -> str:
    """Ranks with the same history share a column."""
    columns: dict[tuple[tuple[tuple[str, int], str], ...], list[int]] = defaultdict(list)
    for stance in stances:
        columns[tuple(((e.group, e.sequence), _cell(e)) for e in stance.process.collectives)].append(stance.rank)
    by_group: dict[str, set[int]] = defaultdict(set)
    for (group, sequence), _ in (call for history in columns for call in history):
        by_group[group].add(sequence)
    if not by_group:
        return "None were recorded."
    histories = [dict(history) for history in columns]
    rows = [
        f"<tr><th>group {_text(group)} #{number}" + "".join(h.get((group, number), "<td>") for h in histories)
        for group, numbers in by_group.items()
        for number in sorted(numbers)[-_RECENT:]
    ]
    header = "".join(f"<th>rank {format_ranks(ranks)}" for ranks in columns.values())
    return f"<table id='collectives'><tr><th>{header}{''.join(rows)}</table>"


def _cell(entry: Collective) -> str:
    words = _text(f"{entry.op} {' '.join(map(str, entry.shapes))}")
    return f"<td>{words}" if entry.is_done else f"<td class='waiting'>{words} (unfinished)"
