"""Labelled programs on the frameworks, live. corpus.py runs them all, and test_saved.py judges the evidence of each."""

import pytest

from tests.silent.corpus import CASES, run

pytestmark = pytest.mark.long


@pytest.mark.parametrize("name", ["intent_adapters", "bird_calls", "clinic_rounds"])
def test_the_fault_is_told_unasked_and_known_after_the_end(name, tmp_path):
    evidence, told = run(CASES[name], tmp_path)
    assert (CASES[name].misses_of(evidence), CASES[name].kind in told) == ([], True)
