"""Runs every rule, and puts what they find in order."""

from ..evidence.pods import Evidence
from ..wire.records import Rank
from .findings import Diagnosis, Finding, Support
from .kinds import Kind
from .model.job import Job
from .rules import RULES


def judge(evidence: Evidence) -> Diagnosis:
    job = Job.of(evidence)
    found = sorted((finding for rule in RULES for finding in rule(job)), key=lambda finding: -finding.support)
    lead = found[0] if found else _nothing_known(job)
    troubles: list[Finding] = []
    explained: set[Rank] = set()
    for finding in found:
        ranks = {culprit.rank for culprit in finding.culprits}
        is_news = finding is lead or not ranks <= explained
        if is_news and finding.verdict not in ("healthy", "unknown"):
            troubles.append(finding)
            explained.update(ranks, finding.explains)
    return Diagnosis(lead, troubles, job.gaps)


def _nothing_known(job: Job) -> Finding:
    summary = "no rank moved while it was watched, and none can be blamed"
    advice = f"ask again, or see: debugjob stacks {job.arguments}"
    return Finding("unknown", Kind.UNKNOWN, Support.BLIND, summary, evidence=job.overview, own_advice=advice)
