"""Verdicts on simulated evidence."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from debugjob.diagnose.evidence import dumped_threads
from debugjob.diagnose.judging import judge
from debugjob.diagnose.page import page
from tests.support.simulated import aborted, evidence_of, process, skipped_collective


def blame(evidence):
    verdict = judge(evidence)
    return verdict.verdict, verdict.kind, [culprit.rank for culprit in verdict.culprits]


@given(st.integers(2, 12), st.integers(1, 4), st.data())
def test_the_rank_that_skipped_is_found_wherever_it_is(pods, per_pod, data):
    culprit = data.draw(st.integers(0, pods * per_pod - 1))
    evidence = evidence_of(skipped_collective(pods * per_pod, culprit), per_pod)
    assert blame(evidence) == ("stuck", "collective-mismatch", [culprit])
    assert judge(evidence).culprits[0].pod.index == culprit // per_pod


def test_the_end_of_a_chain_of_waits_is_blamed_not_its_links():
    waits = [{"kind": "recv", "peer": 1}, {"kind": "recv", "peer": 2}, {"kind": "lock"}, {"kind": "send", "peer": 0}]
    evidence = evidence_of([process(rank, wait, worldSize=4) for rank, wait in enumerate(waits)])
    assert blame(evidence) == ("stuck", "lock-deadlock", [2])


@pytest.mark.parametrize(
    ("odd", "facts", "containers", "kind", "ranks"),
    [
        ({}, {"masterAnswer": "unresolved"}, [], "name-not-resolving", [2]),
        ({}, {"masterAnswer": "silent"}, [], "blocked-port", [2]),
        ({"host": "localhost"}, {"masterAnswer": "refused"}, [], "wrong-address", [2]),
        ({"port": 1}, {}, [], "wrong-port", [2]),
        ({"rank": 1}, {}, [], "duplicate-rank", [2]),
        ({"worldSize": 2}, {}, [], "world-size-mismatch", [2]),
        ({}, {"ownAddressIsLoopback": True}, [], "wrong-interface", [2]),
        ({}, {}, ["istio-proxy"], "mesh-proxy", [0, 1, 2]),
    ],
)
def test_rendezvous(odd, facts, containers, kind, ranks):
    wait = {"kind": "rendezvous", "worldSize": 3, "host": "job-rank-0", "port": 29500, "hasStore": True, "seconds": 30}
    usual = [process(rank, {**wait, "rank": rank}, masterAnswer="open") for rank in (0, 1)]
    evidence = evidence_of([*usual, process(2, {**wait, "rank": 2, **odd}, **facts)], containers=containers)
    assert blame(evidence) == ("stuck", kind, ranks)


@pytest.mark.parametrize(
    ("stack", "kind"), [("<no Python frame>", "abort-at-exit"), ('File "/app/train.py", line 3 in main', "signal")]
)
def test_an_abort_as_python_ends_is_told_from_one_in_the_program(stack, kind):
    log = "terminate called without an active exception\nFatal Python error: Aborted\n\n"
    log += f"Thread 0x00007f1e627d9b80 (most recent call first):\n  {stack}\n"
    assert blame(aborted(log)) == ("failed", kind, [0])


KINDS = "collective send recv rpc future rendezvous idle loader children thread queue lock sleep network call"
SMALL = st.none() | st.integers(-1, 4)
WAITS = st.fixed_dictionaries(
    {"kind": st.sampled_from(KINDS.split()), "peer": SMALL, "rank": SMALL, "worldSize": SMALL, "port": SMALL},
    optional={"group": st.sampled_from(["0", "1"])},
)
FACTS = st.fixed_dictionaries(
    {"ops": st.lists(st.sampled_from(["all_reduce", "barrier"]), max_size=2), "worldSize": SMALL},
    optional={
        "dump": st.just(""),
        "newCollectives": st.integers(0, 1),
        "groups": st.just({"1": [0, 9]}),
        "ppid": st.just(1),
    },
)


@given(st.lists(st.tuples(WAITS, FACTS), min_size=1, max_size=4), st.integers(1, 2))
def test_any_evidence_gives_a_verdict_and_a_page(ranks, per_pod):
    evidence = evidence_of([process(rank, wait, **facts) for rank, (wait, facts) in enumerate(ranks)], per_pod)
    verdict = judge(evidence)
    assert verdict.kind in page(evidence, verdict)
    assert verdict.verdict != "stuck" or verdict.culprits or verdict.kind == "network"


@given(
    st.lists(st.sampled_from(["Thread 0x1 (most recent call first):", '  File "a.py", line 1 in f', "  File", "", "x"]))
)
def test_any_dump_gives_at_most_one_main_thread(lines):
    assert sum(thread.is_main for thread in dumped_threads("\n".join(lines))) <= 1
