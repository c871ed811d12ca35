"""Seeds what the program leaves unseeded from the tape's entropy, and tapes the seeds that it gives."""

from __future__ import annotations

import collections
import hashlib
import os
import sys
from collections.abc import Callable
from typing import Any

from ..support import is_being_compiled
from . import tape

_draws: collections.Counter[str] = collections.Counter()


def _entropy(purpose: str, bits: int) -> int:
    """Derived and not taped, so that a loader's forked workers have it too. Other children must not share it."""
    current = tape.current
    worker = getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None)
    if current is None or (worker is None and current.pid != os.getpid()) or tape.is_debuggers_call():
        drawn = os.urandom(bits // 8 + 1)
    else:
        purpose = f"{purpose} {worker and worker.seed}"
        _draws[purpose] += 1
        drawn = hashlib.shake_128(f"{current.entropy} {purpose} {_draws[purpose]}".encode()).digest(bits // 8 + 1)
    return int.from_bytes(drawn, "little") % (1 << bits)


def _taped(seed: Any, depth: int) -> Any:
    """A seed may be the time. Libraries that seed a generator for a moment do so with a constant."""
    caller, current = sys._getframe(depth), tape.active()
    module = str(caller.f_globals.get("__name__"))
    if current is None or type(seed) not in (int, float) or module.startswith("torch."):
        return seed
    return current.seed(f"{module}.{caller.f_code.co_name}", seed)


def _replace_seeding(owner: Any, name: str, parameter: str, bits: int) -> None:
    original = getattr(owner, name)

    def seed_taped(*arguments: Any, **options: Any) -> Any:
        if is_being_compiled():
            return original(*arguments, **options)
        given = arguments[0] if arguments else options.pop(parameter, None)
        seed = _entropy(owner.__name__, bits) if given is None and bits else _taped(given, 2)
        return original(seed, *arguments[1:], **options)

    _put(owner, name, seed_taped)


def _put(owner: Any, name: str, function: Callable[..., Any]) -> None:
    """Under the name by which pickle will look for it."""
    function.__module__, function.__name__, function.__qualname__ = owner.__name__, name, name
    function.__doc__ = getattr(owner, name).__doc__
    setattr(owner, name, function)


def patch_random(random: Any) -> None:
    seed = random.Random.seed

    def seed_from_the_tape(generator: Any, a: Any = None, *arguments: Any, **options: Any) -> None:
        caller = sys._getframe(1)
        while caller.f_back and caller.f_globals is vars(random):
            caller = caller.f_back
        module = caller.f_globals.get("__name__")
        if a is None and module != "tempfile":  # whose names should stay hard to guess
            a = _entropy(f"Random in {module}", 128)
        seed(generator, a, *arguments, **options)

    random.Random.seed = seed_from_the_tape
    _replace_seeding(random, "seed", "a", 128)


def patch_numpy(random: Any) -> None:
    random.bit_generator.randbits = lambda bits: _entropy("SeedSequence", bits)
    _replace_seeding(random, "seed", "seed", 32)


def patch_torch(torch: Any) -> None:
    manual_seed = torch.manual_seed

    def seed() -> int:
        drawn = _entropy("torch", 63)
        manual_seed(drawn)
        return drawn

    _put(torch, "seed", seed)
    _replace_seeding(torch, "manual_seed", "seed", 0)


def forget_draws() -> None:
    _draws.clear()


def seed_torch(torch: Any) -> None:
    """Not with torch.seed(), which imports much."""
    seed = _entropy("torch", 63)
    torch.default_generator.manual_seed(seed)
    torch.cuda.manual_seed_all(seed)


def save() -> dict[str, Any]:
    torch, random, numpy = (sys.modules.get(name) for name in ("torch", "random", "numpy.random"))
    assert torch is not None
    return {
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        "random": random and random.getstate(),
        "numpy": numpy and numpy.get_state(),
        "draws": dict(_draws),
    }


def restore(state: dict[str, Any]) -> None:
    torch = sys.modules["torch"]
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])
    if state["random"]:
        sys.modules["random"].setstate(state["random"])
    if state["numpy"] and "numpy.random" in sys.modules:
        sys.modules["numpy.random"].set_state(state["numpy"])
    _draws.clear()
    _draws.update(state["draws"])
