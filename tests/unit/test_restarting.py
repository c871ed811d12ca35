"""What `up` does when a rank does not answer, with stand-ins for the sidecars."""

import asyncio
from types import SimpleNamespace

import pytest

from debugjob.errors import UserError
from debugjob.sync import development, restarting
from tests.support.simulated import snapshot_of


def test_a_resend_of_source_that_failed_is_tried_again(tmp_path, monkeypatch):
    status = {"attempt": 2, "observed_generation": 0}
    snapshot = snapshot_of([{"state": "Running"}], status=status, image="image:1", sync={"path": "/app"})
    tries, said = [], []

    async def read():
        return snapshot

    async def annotate(annotations):
        said.extend(annotations)

    async def fail_once(*_):
        tries.append(1)
        raise UserError("cannot reach every rank") if len(tries) == 1 else asyncio.CancelledError

    monkeypatch.setattr(development, "restart_in_place", fail_once)
    supplier = development.Development(SimpleNamespace(name="job", read=read, annotate=annotate), tmp_path, said.append)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(asyncio.wait_for(supplier.supply_new_attempts(), 30))
    assert "cannot reach every rank" in "".join(said)
    assert "debugjob.dev/awaits-source" in said  # so that the next attempt waits for it too


def test_a_rank_that_did_not_start_again_is_an_error():
    async def ask(name, **arguments):
        if name == "start":
            raise UserError("the connection was lost")
        return {}

    with pytest.raises(UserError, match="rank 3"):
        asyncio.run(restarting.rerun([SimpleNamespace(pod=3, ask=ask)], None, print))


def test_no_rank_starts_on_half_of_the_source(tmp_path):
    asked = []

    async def ask(name, **arguments):
        asked.append(name)
        if name == "write":
            raise UserError("the connection was lost")
        return {"needed": ["main.py"]}

    class Line(SimpleNamespace):
        __hash__ = object.__hash__

    (tmp_path / "main.py").write_text("pass")
    with pytest.raises(UserError, match="no rank starts until"):
        asyncio.run(restarting.rerun([Line(pod=0, ask=ask)], development.Source(tmp_path).scan(), print))
    assert asked == ["prepare", "halt", "compare", "write"]
