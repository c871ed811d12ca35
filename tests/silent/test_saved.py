"""The checks on evidence from real runs of the labelled programs. `corpus.py --save` renews it."""

import pytest

from debugjob.diagnose.judging import judge
from debugjob.diagnose.render import text
from debugjob.view.page import frozen_page
from tests.diagnosis.corpus import load
from tests.silent.corpus import CASES


@pytest.mark.parametrize("name", CASES)
def test_the_answer_is_as_labelled(name):
    evidence = load(CASES[name])
    diagnosis = judge(evidence)
    assert CASES[name].misses_of(evidence) == CASES[name].misses, "\n".join(text.lines(diagnosis))
    assert not diagnosis.gaps
    assert str(diagnosis.lead.kind) in frozen_page(evidence, diagnosis)


def test_no_known_miss_is_of_a_healthy_program():
    assert not [case.name for case in CASES.values() if case.misses and not case.kind]
