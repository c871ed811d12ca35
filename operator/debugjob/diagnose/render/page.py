"""A verdict as one page that can be handed on: no script, nothing fetched, and no values or environment."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape

from ...evidence.pods import Evidence
from ...wire.ranks import format_ranks, name_ranks
from ...wire.records import Collective, PodIndex
from ...wire.text import printable
from ..findings import Culprit, Diagnosis
from ..model.causes import Outlook
from ..model.job import Job
from ..model.stances import Stance
from .tree import lines, merge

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


def _items(name: str, items: Iterable[str]) -> str:
    return f"<ul id='{name}'>{''.join(f'<li>{item}' for item in items)}</ul>"


def _culprit(culprit: Culprit) -> str:
    who = f"rank {culprit.rank} ({_text(culprit.pod)})"
    if place := culprit.place:
        return f"{who}: {_text(place.file)}:{place.line} <code>{_text(place.source)}</code>"
    return who


def page(evidence: Evidence, diagnosis: Diagnosis) -> str:
    name, job, lead = evidence.snapshot.job.metadata.name, Job.of(evidence), diagnosis.lead
    others = [f"Also ({one.kind}): {_text(one.summary)}" for one in diagnosis.findings if one is not lead]
    others += [f"Not seen: the {_text(gap.source)} of {name_ranks(gap.ranks)}" for gap in diagnosis.gaps]
    collectives = _collectives(job.before_its_deaths().stances)
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
            f"<title>{_text(name)}: {lead.verdict}</title><style>{_STYLE}</style>",
            f"<h1>{_text(name)}: {lead.verdict} ({lead.kind})</h1><p id='summary'>{_text(lead.summary)}</p>",
            _items("culprits", map(_culprit, lead.culprits[:16])),
            _items("evidence", map(_text, lead.evidence)),
            f"<p>Next: {_text(lead.advice)}</p>",
            _items("others", others),
            f"<h2>Ranks</h2><ol id='ranks'>{_grid(job, lead.culprits)}</ol>",
            f"<h2>Stacks</h2><pre id='stacks'>{_text(chr(10).join(lines(merge(evidence))))}</pre>",
            f"<h2>Recent collectives</h2><div class='scroll'>{collectives}</div></html>",
        ]
    )


def _state(stance: Stance) -> str:
    if stance.is_blind:
        return "unknown"
    if stance.is_waiting:
        return "waiting"
    if stance.is_idle:
        return "idle"
    return "working" if stance.cause.outlook is Outlook.WORKING else "blocked"


def _grid(job: Job, culprits: Sequence[Culprit]) -> str:
    states = {job.snapshot.first_rank(PodIndex(pod.rank)): pod.state.lower() for pod in job.snapshot.status.ranks or ()}
    states |= {stance.rank: _state(stance) for stance in job.stances}
    states |= {culprit.rank: "culprit" for culprit in culprits}
    words = {stance.rank: stance.describe() for stance in job.stances}
    return "".join(
        f"<li class='{state}' title='{_text(words.get(rank, ''))}'>{rank}<small>{state}</small>"
        for rank, state in sorted(states.items())
    )


def _collectives(stances: Sequence[Stance]) -> str:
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
    words = _text(f"{entry.op} {' '.join(str(list(shape)) for shape in entry.shapes)}")
    return f"<td>{words}" if entry.is_done else f"<td class='waiting'>{words} (unfinished)"
