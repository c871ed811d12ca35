"""Keeps phase, reason and conditions saying the same thing."""

from datetime import datetime

from ..api.status import Condition, JobStatus, Phase

_CONDITION_OF_PHASE = {"Running": "Running", "Suspended": "Suspended", "Succeeded": "Complete", "Failed": "Failed"}


def with_condition(status: JobStatus, kind: str, holds: bool, reason: str, message: str, now: datetime) -> JobStatus:
    old = status.condition(kind)
    since = old.last_transition_time if old and (old.status == "True") == holds else now
    new = Condition(
        type=kind, status="True" if holds else "False", reason=reason, message=message, last_transition_time=since
    )
    conditions = [new if condition is old else condition for condition in status.conditions or ()]
    return status.model_copy(update={"conditions": conditions if old else [*conditions, new]})


def without_condition(status: JobStatus, kind: str) -> JobStatus:
    conditions = [condition for condition in status.conditions or () if condition.type != kind]
    return status.model_copy(update={"conditions": conditions})


def not_stalled(status: JobStatus, now: datetime) -> JobStatus:
    if status.condition("Stalled") is None:
        return status
    return with_condition(status, "Stalled", False, "NotStalled", "the job has moved on", now)


def in_phase(status: JobStatus, phase: Phase, reason: str, message: str, now: datetime) -> JobStatus:
    status = status.model_copy(update={"phase": phase, "reason": reason, "message": message})
    status = with_condition(status, "Running", phase == "Running", reason, message, now)
    if phase != "Running":
        status = not_stalled(status, now)
    if phase != "Suspended" and status.condition("Suspended"):
        status = with_condition(status, "Suspended", False, "Resumed", "the job was resumed", now)
    if phase in _CONDITION_OF_PHASE:
        status = with_condition(status, _CONDITION_OF_PHASE[phase], True, reason, message, now)
    return status
