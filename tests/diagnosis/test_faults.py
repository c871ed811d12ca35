"""`debugjob why`, asked again and again from a job's start, on programs with a known fault or none."""

import pytest
import yaml

from tests.support.commands import ROOT, wait_until

FAULTS = ROOT / "tests/faults"
LABELS = yaml.safe_load((FAULTS / "labels.yaml").read_text())
pytestmark = pytest.mark.long


@pytest.mark.parametrize("name", LABELS)
def test_the_first_alarm_names_the_rank_and_the_line(run, name):
    label, source = LABELS[name], (FAULTS / f"{name}.py").read_text()
    job = run(source, ranks=label.get("size", 3), debug={"onException": "Exit"})
    seen = []

    def final_answer():
        seen.append(answer := job.why())
        is_expected = label["verdict"] == "slow" and answer["kind"] == "straggler"
        return is_expected or answer["verdict"] in ("stuck", "failed") or answer["kind"] == "succeeded"

    wait_until(final_answer, lambda: f"a final verdict after {seen[-1]}", 120 if label["verdict"] == "healthy" else 40)
    answer = seen[-1]
    print(answer)
    assert (answer["verdict"], [culprit["rank"] for culprit in answer["culprits"]]) == (
        label["verdict"],
        label["ranks"],
    )
    if "# culprit" in source:
        assert {(c["file"], c["line"]) for c in answer["culprits"]} == {(str(job.main), job.line("culprit"))}
