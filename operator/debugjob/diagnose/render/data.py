"""A diagnosis for programs. Keys are only ever added."""

from ...api.model import Json
from ..findings import Culprit, Diagnosis, Finding


def to_json(diagnosis: Diagnosis) -> Json:
    return {
        "verdict": diagnosis.lead.verdict,
        **_account(diagnosis.lead),
        "step": diagnosis.lead.step,
        "where": diagnosis.lead.where,
        "findings": list(map(_finding, diagnosis.findings)),
        "gaps": [{"source": gap.source, "ranks": list(gap.ranks), "reason": gap.reason} for gap in diagnosis.gaps],
    }


def _finding(finding: Finding) -> Json:
    return {**_account(finding), "severity": finding.severity, "step": finding.step, "where": finding.where}


def _account(finding: Finding) -> Json:
    return {
        "kind": str(finding.kind),
        "summary": finding.summary,
        "culprits": list(map(_culprit, finding.culprits)),
        "evidence": [*finding.quotes, *finding.evidence],
        "advice": finding.advice,
    }


def _culprit(culprit: Culprit) -> Json:
    where: Json = {"file": None, "line": None, "source": None}
    if place := culprit.place:
        where = {"file": place.file, "line": place.line, "source": place.source or None}
    return {"rank": culprit.rank, "pod": culprit.pod, **where}
