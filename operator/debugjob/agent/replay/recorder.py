"""The tape of a rank that is being recorded. Whatever goes wrong here ends the recording, and not the program."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...wire import environment, recording
from .. import process, steps
from ..support import log_error, say
from . import origin, randomness
from .tape import Key, Tape, has_crashed, users_line
from .writer import Draft, Full, Writer

_STEERING_SHARE = 0.25  # of the limit
_MOST_BYTES_UNCLAIMED = 4 * 2**20  # kept in memory by a process that may yet turn out to be a rank


class Recorder(Tape):
    def __init__(self) -> None:
        super().__init__(os.urandom(16).hex())
        settings = process.current.settings
        self.writer = Writer(int(settings[environment.RECORD_MIB]) * 2**20, self.stop)
        self.rank: int | None = None
        self.windows: Any = None
        self.can_be_walked = True  # every answer that may steer the program has been kept
        self._steering_bytes = 0

    def meet_rank(self, rank: int, world_size: int) -> None:
        settings = process.current.settings
        if self.has_rank:
            return
        self.has_rank = True
        if str(rank) not in settings[environment.RECORD].split(","):
            self.is_on = False
            return
        self.rank = rank
        with self.guarded():
            self._open(rank)
            header = dataclasses.asdict(origin.header(rank, world_size, self.entropy))
            about = {"format": recording.FORMAT, "version": recording.VERSION, "header": header}
            self.writer.start(Draft(self._head("header", Key("", 0), about)))
            __import__(f"{__package__}.taping_collectives", fromlist=["install"]).install()
            hint = settings[environment.RECORD_HINT].replace("{rank}", str(rank))
            say(f"recording rank {rank}, with any weights and training data that it receives. {hint}")

    def _open(self, rank: int) -> None:
        agent = process.current
        usual = os.path.join(agent.run_dir, f"{environment.RECORDING_PREFIX}{rank}")
        chosen = agent.settings.get(environment.RECORD_PATH)
        directory = os.path.abspath(os.path.join(chosen, f"rank-{rank}")) if chosen else usual
        try:
            self.writer.open(directory)
        except OSError as error:
            cause = "another process records there" if isinstance(error, BlockingIOError) else error.strerror
            raise Full(f"it cannot be written to {directory}: {cause}") from None
        if chosen and not os.path.islink(usual):
            os.symlink(directory, usual)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Full as reason:
            self.stop(str(reason))
        except Exception as error:
            log_error("recording")
            self.stop(f"of {type(error).__name__}: {error}")

    def stop(self, reason: str) -> None:
        was_on, self.is_on = self.is_on, False
        if was_on and self.rank is not None:
            say(f"the recording stops at step {steps.under_way()}, because {reason}. The job goes on.")
            self.writer.put_last(Draft(self._head("end", Key("", 0), {"stopped": reason})))

    def close(self) -> None:
        if self.rank is not None and self.pid == os.getpid():
            with self.guarded():
                self.put("end", Key("", 0), crashed=has_crashed())
            self.is_on = False
            self.writer.flush()

    # Entries

    def _head(self, kind: str, key: Key, facts: dict[str, Any]) -> bytes:
        head = {"kind": kind, "stream": key.stream, "number": key.number, "step": steps.under_way()}
        return json.dumps({**head, "calls": self.calls, **facts}, separators=(",", ":")).encode()

    def put(self, kind: str, key: Key, tensors: Sequence[Any] = (), pickle: bytes = b"", **facts: Any) -> Any:
        """Returns an event that marks the end of the copying, if that is from a GPU."""
        if not self.is_on:
            return None
        copies, blobs, ready = [], [], None
        if tensors:
            from . import values

            copies = [values.copy_of(tensor) for tensor in tensors]
            blobs = [values.bytes_of(copy) for copy in copies]
            facts["tensors"] = [values.describe(copy) for copy in copies]
            if gpus := [tensor.device for tensor in tensors if tensor.is_cuda]:
                ready = sys.modules["torch"].cuda.current_stream(gpus[0]).record_event()
                facts["gpu"] = True
        if pickle:
            facts["pickle"] = len(pickle)
        if self.rank is None and self.writer.sizes[0] > _MOST_BYTES_UNCLAIMED:
            raise Full("this process is no rank")
        self.writer.put(Draft(self._head(kind, key, facts), [*blobs, pickle], copies, ready))
        if facts.get("steers") and self.writer.segment and self.can_be_walked:
            self._keep(Draft(self._head("kept", key, facts), [*blobs, pickle], copies, ready))
        return ready

    def _keep(self, answer: Draft) -> None:
        """For a replay that walks through steps which have been dropped."""
        self._steering_bytes += answer.size
        self.can_be_walked = self._steering_bytes < _STEERING_SHARE * self.writer.limit
        if self.can_be_walked:
            self.writer.put(answer, is_lasting=True)

    def put_value(self, kind: str, key: Key, value: object, **facts: Any) -> None:
        from . import references, values

        pickle, tensors = values.pack(value, references.substitute)
        self.put(kind, key, tensors, pickle, **facts)

    def put_digest(self, kind: str, key: Key, value: object, **facts: Any) -> None:
        from . import digests

        digest = digests.of(value)
        self.put(kind, key, digest.folds, structure=digest.structure, text=digest.text, **facts)

    def call(self, stream: str, name: str, sent: object = None) -> Key:
        key = self.next_key(stream)
        with self.guarded():
            self.put_digest("call", key, sent, name=name, line=users_line())
        self.count_call()
        return key

    def put_error(self, key: Key, error: BaseException) -> None:
        with self.guarded():
            self.put("result", key, error=type(error).__name__, message=str(error), served=self.served, steers=True)

    def exchange(self, stream: str, name: str, sent: object, perform: Callable[[], Any]) -> Any:
        """A call that returns its result."""
        key = self.call(stream, name, sent)
        try:
            result = perform()
        except Exception as error:
            self.put_error(key, error)
            raise
        with self.guarded():
            self.put_value("result", key, result, served=self.served, steers=True)
        return result

    def seed(self, stream: str, given: int) -> int:
        with self.guarded():
            self.put("seed", self.next_key(stream), seed=given)
        return given

    def settle_randomness(self) -> None:
        with self.guarded():
            self.put_value("random", Key("", 0), randomness.save())

    def at_boundary(self) -> None:
        from .windows import Windows

        self.boundaries += 1
        with self.guarded():
            self.windows = self.windows or Windows(self)
            self.windows.at_boundary()
