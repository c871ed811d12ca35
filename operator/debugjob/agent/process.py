"""The agent of one process: dormant until its sidecar wakes it, and dormant again afterwards."""

from __future__ import annotations

import os
import sys
import threading  # by the main thread: before 3.13, whichever thread imports it is taken for the main one
import time

from ..wire import environment
from . import outside
from .kinds import LAUNCHER, PROGRAM, WORKER
from .link import Link
from .support import IS_LOGGING, forget_threads, log, say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from .engine import Engine
    from .link import Message

_SIDECAR_PATIENCE = 15.0  # the most that a slow or frozen sidecar can hold a process up
_FORK_PATIENCE = 10.0
_EXIT_PATIENCE = 2.0

current: Agent


class Agent:
    def __init__(self, kind: str, obey: Callable[[Message], None], on_loss: Callable[[], None]) -> None:
        self._obey, self._on_loss = obey, on_loss
        self.after_gate: list[Callable[[], None]] = []
        # For a recording or a replay.
        self.before_exit: list[Callable[[], None]] = []  # by os._exit too
        self.after_going_back: list[Callable[[], None]] = []
        self.enter_child: Callable[[str, int], bool] = lambda target, number: True
        # A copy, since a program may clear its environment.
        self.settings = {name: value for name, value in os.environ.items() if name.startswith("_DEBUGJOB_")}
        self.run_dir = self.settings[environment.RUN_DIR]
        self.started_at = time.time()
        self.label = ""  # tells this process from the others of its rank
        self.engine: Engine | None = None
        self.is_released = False  # it has been told to end
        os.environ[environment.PARENT_KIND] = kind
        self._reset(kind)

    def _reset(self, kind: str) -> None:
        self.kind = kind
        self.kept_error: tuple[BaseException, str] | None = None
        self.notes: list[str] = []
        self.link = Link(self.run_dir, self._hello, self._obey, self._on_loss)
        self.configured = threading.Event()  # a client is attached and has set its breakpoints
        self.changing = threading.RLock()  # held while the debugger loads, starts or stops
        # Held by a thread of ours while it has the program's frames or groups, which it must not keep any longer:
        # a process group that outlives the program, or dies on our thread as Python ends, aborts the process.
        self.borrowing = threading.Lock()
        self._held_for_fork: set[int] = set()
        self._waits: list[str] = []

    def _hello(self) -> bytes:
        state = self._wait_state()
        return (
            f'{{"type": "hello", "protocol": {environment.PROTOCOL}, "pid": {os.getpid()}, '
            f'"kind": "{self.kind}", "state": "{state}", "log": {int(IS_LOGGING)}}}\n'
        ).encode()

    @property
    def is_loader_worker(self) -> bool:
        return self.label.startswith("loader worker")

    @property
    def has_probes(self) -> bool:
        return self.settings.get(environment.CHECKS) != "Off"

    def has_marker(self, name: str) -> bool:
        return os.path.exists(os.path.join(self.run_dir, name))

    def set_marker(self, name: str) -> None:
        try:
            os.close(os.open(os.path.join(self.run_dir, name), os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o666))
        except OSError:
            pass

    # Starting

    def begin(self) -> None:
        self.set_marker(environment.REGISTERED_MARKER)
        outside.arm(self.run_dir)
        self.link.open(_SIDECAR_PATIENCE if self._must_wait() else 0.0)
        log(f"started as a {self.kind}, on Python {sys.version.split()[0]}")
        self.pass_gate()

    def _must_wait(self) -> bool:
        asked = self.settings[environment.WAIT_AT_START] == "1" and self.kind != LAUNCHER
        return asked and not self.has_marker(environment.RELEASED_MARKER)

    def pass_gate(self) -> None:
        """Before user code runs: wait for a debugger if asked to, and take the breakpoints of one that is there."""
        if self._must_wait():
            seconds = int(self.settings[environment.WAIT_SECONDS])
            say(f"waiting up to {seconds} s for a debugger; attach with: {self.settings[environment.ATTACH_HINT]}")
            if self.link.ask("gate", seconds + _SIDECAR_PATIENCE, wait=True) != "attached":
                say("no debugger came; going on")
        elif self.kind != LAUNCHER and self.has_marker(environment.ATTACHED_MARKER):
            self.link.ask("gate", _SIDECAR_PATIENCE, wait=False)
        for call in self.after_gate:
            call()

    def become_program(self) -> None:
        if self.kind == WORKER:
            self.kind = PROGRAM
            self.link.send("promoted")

    def stop_borrowing(self) -> None:
        self.borrowing.acquire(timeout=_EXIT_PATIENCE)

    # Waiting for a client

    def _wait_state(self) -> str:
        if "Holding" in self._waits:
            return "Holding"
        return "Waiting" if self._waits else ""

    def with_client(self, state: str, seconds: float, news: str, show: Callable[[Engine], bool]) -> bool:
        """Call `show` for each client that attaches, until it returns True. False once `seconds` have passed."""
        self.become_program()
        self._change_waits(self._waits.append, state)
        deadline, left = time.monotonic() + seconds, seconds
        try:
            if self.has_marker(environment.ATTACHED_MARKER):
                self.configured.wait(min(seconds, 2))  # it is on its way; no need to call for one
            while not self.is_released:
                if not self.configured.is_set():
                    say(f"{news} for up to {left:.0f} s; attach with: {self.settings[environment.ATTACH_HINT]}")
                engine = self.engine if self.configured.wait(left) else None
                if engine is not None and show(engine):
                    return True
                left = deadline - time.monotonic()
                if left <= 0:
                    return False
            return True
        finally:
            self._change_waits(self._waits.remove, state)

    def _change_waits(self, change: Callable[[str], None], state: str) -> None:
        change(state)
        self.link.send("state", state=self._wait_state())

    def stop_in(self, frame: FrameType) -> None:
        seconds = int(self.settings[environment.WAIT_SECONDS])
        if self.kind == LAUNCHER or not (seconds or self.configured.is_set()):
            return
        news = f"breakpoint() at {frame.f_code.co_filename}:{frame.f_lineno} waits for a debugger"

        def stop(engine: Engine) -> bool:
            engine.stop_in(frame)
            return True  # unlike a crash, it goes on when its client leaves

        if not self.with_client("Waiting", seconds, news, stop):
            # Or a breakpoint() in a loop would idle the job without end.
            self.settings[environment.WAIT_SECONDS] = "0"
            say("no debugger came; going on")

    def keep_error(self, error: BaseException, place: str) -> None:
        """The program may catch it. If it dies of it instead, here or on another rank, it can be inspected."""
        if self.settings[environment.HOLD_SECONDS] != "0":
            if self.kept_error is None:
                self.link.send("kept")
            self.kept_error = (error, place)

    # Forks

    def before_fork(self) -> None:
        # A child must not inherit a debugger that is half loaded or half started.
        if self.changing.acquire(timeout=_FORK_PATIENCE):
            self._held_for_fork.add(threading.get_ident())
        if sys.version_info >= (3, 12) and threading.active_count() == 1:
            import warnings

            # Python would blame the program for the thread that is ours.
            warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)

    def after_fork(self) -> None:
        if threading.get_ident() in self._held_for_fork:
            self._held_for_fork.discard(threading.get_ident())
            self.changing.release()

    def after_birth(self) -> None:
        forker = sys._getframe().f_back
        forked_by = forker.f_globals.get("__name__", "") if forker else ""
        is_sound = threading.get_ident() in self._held_for_fork
        engine, self.engine = self.engine, None
        if engine is not None:
            engine.forget_in_child()
        self.link.abandon()
        forget_threads()
        if forked_by.endswith(".replay.checkpoints"):  # it sleeps, and may come to take this process's place
            self._reset(self.kind)
            return
        self.label = f"process {os.getpid()}"
        kind = LAUNCHER if self.kind == LAUNCHER else PROGRAM
        if forked_by.startswith("multiprocessing."):
            kind = WORKER
        self._reset(kind)
        if is_sound and forked_by != "subprocess":  # subprocess is about to exec
            outside.arm(self.run_dir)
            self.link.open()
            if kind == PROGRAM:  # a multiprocessing child passes the gate once its purpose is known
                self.pass_gate()

    def rejoin(self) -> None:
        """In a replay's checkpoint, which has become the rank."""
        outside.arm(self.run_dir)
        self.link.open()
        self.pass_gate()

    def paused_since(self, began: float) -> float:
        """For how many of the seconds since `began` some rank was paused, waiting or holding."""
        seconds = self.link.ask("paused", _SIDECAR_PATIENCE, seconds=time.monotonic() - began)
        if seconds is None:
            log("the sidecar did not tell of pauses, so a timeout counts as it would without us")
        return float(seconds or 0.0)
