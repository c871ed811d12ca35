"""A diagnosis for the terminal."""

from collections.abc import Iterator

from ...wire.ranks import name_ranks
from ..findings import Diagnosis

_MOST_CULPRITS = 4
_MOST_OTHERS = 5


def lines(diagnosis: Diagnosis) -> Iterator[str]:
    lead = diagnosis.lead
    yield f"{lead.verdict} ({lead.kind}): {lead.summary}"
    for culprit in lead.culprits[:_MOST_CULPRITS]:
        where = f": {culprit.place.file}:{culprit.place.line}" if culprit.place else ""
        yield f"  culprit: rank {culprit.rank} ({culprit.pod}){where}"
        if culprit.place and culprit.place.source:
            yield f"      {culprit.place.source}"
    for line in (*lead.quotes, *lead.evidence):
        yield f"  evidence: {line}"
    yield f"  next: {lead.advice}"
    others = [finding for finding in diagnosis.findings if finding is not lead]
    for finding in others[:_MOST_OTHERS]:
        label = "warning" if finding.verdict == "doubtful" else "also"
        yield f"  {label} ({finding.kind}): {finding.summary}"
    if len(others) > _MOST_OTHERS:
        yield f"  also: {len(others) - _MOST_OTHERS} more, which -o json lists"
    for gap in diagnosis.gaps[:_MOST_OTHERS]:
        yield f"  not seen: the {gap.source} of {name_ranks(gap.ranks)}: {gap.reason}"
