"""Keeps torch.compile out of the debugger's code, and out of the way of its breakpoints.

No breakpoint fires in compiled code. So while one lies in a function that Dynamo has traced, or begins to, all
compiled functions run eagerly. Their compiled code is kept, and used again afterwards.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from ..wire import environment
from . import process, steps
from .support import AGENT_DIR, survives_errors

_EVAL_FRAME = "torch._dynamo.eval_frame"
_CodeKey = tuple[str, int, str]


@dataclass(frozen=True)
class Places:
    """Where breakpoints are."""

    lines: dict[str, set[int]] = field(default_factory=dict)  # by real path
    functions: frozenset[str] = frozenset()

    def are_in(self, code: CodeType) -> bool:
        if code.co_name in self.functions:
            return True
        wanted = self.lines.get(_real_path(code.co_filename)) if self.lines else None
        return bool(wanted and wanted & {line for _, line in dis.findlinestarts(code)} - {code.co_firstlineno})


_real_path = functools.cache(os.path.realpath)


class _HoldsABreakpoint(BaseException):
    """Ends a compilation. Not an Exception, which Dynamo would take for a failure to remember."""


class _State:
    def __init__(self) -> None:
        self.traced: dict[_CodeKey, CodeType] = {}
        self.scripted: list[CodeType] = []  # by TorchScript, which cannot be made to run eagerly
        self.recorded: list[CodeType] = []  # by torch.jit.trace or torch.fx, whose copies do not run it
        self.wanted = self.in_force = Places()
        self.is_eager = self.has_been_eager = False
        self.eager_threads: list[int] = []
        self.converting_threads: list[int] = []
        self.on_news: Callable[[], None] = lambda: None


_state = _State()


def is_compiled(places: Places) -> bool:
    return any(map(places.are_in, list(_state.traced.values())))


def is_dynamos(code: CodeType) -> bool:
    """Whether Dynamo wrote it, in place of a function of the program's."""
    rewritten = getattr(sys.modules.get("torch._dynamo.utils"), "orig_code_map", ())
    return code in rewritten


def is_scripted(places: Places) -> bool:
    return any(map(places.are_in, _state.scripted))


def is_recorded(places: Places) -> bool:
    return any(map(places.are_in, _state.recorded))


def can_run_eagerly() -> bool:
    return hasattr(sys.modules.get(_EVAL_FRAME), "_callback_from_stance")


def is_waiting_for_a_step() -> bool:
    return _switch in steps.after_next_step


def set_breakpoints(places: Places, on_news: Callable[[], None] = lambda: None) -> None:
    """`on_news` is called when code with one of them turns out to be compiled."""
    _state.wanted, _state.on_news = places, on_news
    _switch_when_safe()


def _switch_when_safe() -> None:
    """A checkpointed block must be recomputed in the way that it first ran."""
    is_a_change = _state.is_eager != is_compiled(_state.wanted)
    if is_a_change and _is_checkpointing():
        steps.after_next_step.add(_switch)
    else:
        steps.after_next_step.discard(_switch)
        _switch()


def _switch() -> None:
    _state.in_force, _state.is_eager = _state.wanted, is_compiled(_state.wanted)


def _is_checkpointing() -> bool:
    kind = getattr(sys.modules.get("torch.utils.checkpoint"), "_CheckpointFrame", None)
    return kind is not None and any(type(value) is kind for value in gc.get_referrers(kind))


@contextlib.contextmanager
def eagerly_on_this_thread() -> Iterator[None]:
    """An expression must not compile anything, or use up the program's recompilations."""
    _state.eager_threads.append(threading.get_ident())
    try:
        yield
    finally:
        _state.eager_threads.remove(threading.get_ident())


# Patches, made as torch imports each module


def patch_entry(eval_frame: Any) -> None:
    choose = getattr(eval_frame, "_callback_from_stance", None)
    count_frames = getattr(eval_frame, "set_fullgraph_compiled_frame_count", None)

    def choose_unless_eager(callback: Any) -> Any:
        if _state.is_eager or (_state.eager_threads and threading.get_ident() in _state.eager_threads):
            _state.has_been_eager = True
            return None
        return choose(callback)  # type: ignore[misc]

    def count_eager_frames_too(count: int) -> Any:
        """With fullgraph=True, torch raises after a call that ran no compiled frame."""
        before = count_frames(count)  # type: ignore[misc]
        return 1 if before == 0 and _state.has_been_eager else before

    if choose:
        eval_frame._callback_from_stance = choose_unless_eager
    if count_frames:
        eval_frame.set_fullgraph_compiled_frame_count = count_eager_frames_too


def patch_tracing(symbolic_convert: Any) -> None:
    translator = symbolic_convert.InstructionTranslatorBase
    initialize = translator.__init__

    def give_up(output: Any) -> None:
        if hasattr(output, "mark_bytecode_tracing_stop"):  # or torch logs warnings of a timer left running
            output.mark_bytecode_tracing_stop()
        raise _HoldsABreakpoint

    def initialize_noting(self: Any, *arguments: Any, **options: Any) -> None:
        initialize(self, *arguments, **options)
        code = self.f_code
        _state.traced[code.co_filename, code.co_firstlineno, code.co_name] = code
        if threading.get_ident() in _state.converting_threads and _state.in_force.are_in(code):
            self.run = functools.partial(give_up, self.output)

    translator.__init__ = initialize_noting


def _is_called_by_pydevd(file: str) -> bool:
    """Its native parts have no frames by which to tell."""
    return process.current.engine is not None and file == dis.__file__


def patch_conversion(convert_frame: Any) -> None:
    convert = convert_frame.CatchErrorsWrapper.__call__
    result, strategy, action = (
        getattr(sys.modules["torch._dynamo.types"], name)
        for name in ("ConvertFrameReturn", "FrameExecStrategy", "FrameAction")
    )
    debugpy = os.path.realpath(process.current.settings[environment.DEBUGPY_DIR])
    debuggers = tuple(os.path.join(folder, "") for folder in (debugpy, os.path.realpath(os.path.dirname(AGENT_DIR))))
    wrappers = ("steps.py", "foreign_threads.py", "children.py", "probes/hooks.py")
    calling_the_program = [os.path.join(AGENT_DIR, name) for name in wrappers]

    def convert_only_the_programs(self: Any, frame: Any, *arguments: Any, **options: Any) -> Any:
        file = frame.f_code.co_filename
        if file in calling_the_program:
            return result(strategy(action.SKIP, action.DEFAULT))
        if (os.path.isabs(file) and _real_path(file).startswith(debuggers)) or _is_called_by_pydevd(file):
            return result(strategy(action.SKIP, action.SKIP))  # nor anything that it calls
        if getattr(self._torchdynamo_orig_backend, "_export", False):  # it cannot do without its graph
            return convert(self, frame, *arguments, **options)
        _state.converting_threads.append(threading.get_ident())
        try:
            return convert(self, frame, *arguments, **options)
        except _HoldsABreakpoint:
            _state.has_been_eager = True
            _switch_when_safe()
            _state.on_news()
            return result(strategy(action.SKIP, action.SKIP), apply_to_code=False)
        finally:
            _state.converting_threads.remove(threading.get_ident())

    convert_frame.CatchErrorsWrapper.__call__ = convert_only_the_programs


def patch_torchscript(frontend: Any) -> None:
    build = frontend.build_def

    def build_noting(context: Any, *arguments: Any, **options: Any) -> Any:
        code = getattr(sys._getframe(1).f_locals.get("fn"), "__code__", None)
        if code is not None:
            _state.scripted.append(code)
            _state.on_news()
        return build(context, *arguments, **options)

    frontend.build_def = build_noting


@survives_errors
def _note_recorded(traced: Any) -> None:
    functions = [type(layer).forward for layer in traced.modules()] if hasattr(traced, "modules") else [traced]
    _state.recorded += {function.__code__ for function in functions if hasattr(function, "__code__")}
    _state.on_news()


def _note_first_argument(module: Any, name: str) -> None:
    record = getattr(module, name, None)
    if record is None:
        return

    @functools.wraps(record)
    def record_noting(*arguments: Any, **options: Any) -> Any:
        result = record(*arguments, **options)
        _note_recorded(arguments[0] if arguments else options.get("root"))
        return result

    setattr(module, name, record_noting)


def patch_jit_trace(module: Any) -> None:
    _note_first_argument(module, "_trace_impl")


def patch_fx_trace(module: Any) -> None:
    _note_first_argument(module, "symbolic_trace")
