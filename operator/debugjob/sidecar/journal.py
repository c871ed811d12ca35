"""What the probes have told of each rank's training. It outlives the process, and is bounded.

Facts stay as the agent sent them; see wire/training.py.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..wire.framing import Json

MOST_READINGS = 256
_FIRST_READINGS = 4
_MOST_ROUNDS = 128
_MOST_OF_A_KIND = 16
_MOST_RANKS = 256
_LATEST_ONLY = {"Audit": "audit", "Limits": "limits"}
_FIRST_ONLY = {"Birth": "birth", "Uncleared": "uncleared", "LiveDropout": "dropout"}


def thinned(readings: Sequence[Json], most: int) -> list[Json]:
    """The first, the latest, and between them the roundest steps: those are even, and the same on every rank."""
    if len(readings) <= most or not most:
        return list(readings[:most])
    first, latest = min(_FIRST_READINGS, most // 4), max(most // 4, 1)
    middle = sorted(readings[first:-latest], key=lambda one: (one["step"] & -one["step"], one["step"]), reverse=True)
    kept = sorted(middle[: most - first - latest], key=lambda one: one["step"])
    return [*readings[:first], *kept, *readings[-latest:]]


@dataclass
class _Training:
    pid: int
    has_ended: bool = False
    single: Json = field(default_factory=dict)
    readings: list[Json] = field(default_factory=list)
    layouts: dict[str, Json] = field(default_factory=dict)
    rounds: deque[Json] = field(default_factory=lambda: deque(maxlen=_MOST_ROUNDS))
    epochs: deque[Json] = field(default_factory=lambda: deque(maxlen=_MOST_OF_A_KIND))
    gaps: deque[Json] = field(default_factory=lambda: deque(maxlen=_MOST_OF_A_KIND))

    def add(self, kind: str, fact: Json) -> None:
        if kind == "Reading":
            self.readings.append({**fact, "step": int(fact["step"]), "layout": str(fact["layout"])})
            if len(self.readings) > MOST_READINGS:
                self.readings = thinned(self.readings, 3 * MOST_READINGS // 4)
        elif kind == "Layout":
            self.layouts.pop(fact["key"], None)
            self.layouts[fact["key"]] = fact
            if len(self.layouts) > _MOST_OF_A_KIND:
                del self.layouts[next(iter(self.layouts))]
        elif kind == "Round":
            self.rounds.append({**fact, "number": self.rounds[-1]["number"] + 1 if self.rounds else 1})
        elif kind == "Epoch":
            self.epochs.append(fact)
        elif kind == "Gap":
            self.gaps.append(fact)
        elif kind in _LATEST_ONLY:
            self.single[_LATEST_ONLY[kind]] = fact
        elif kind in _FIRST_ONLY:
            self.single.setdefault(_FIRST_ONLY[kind], fact)

    def to_wire(self, rank: int, most_readings: int) -> Json:
        own = {"rank": rank, "hasEnded": self.has_ended, "gaps": list(self.gaps), **self.single}
        if not most_readings:
            return own
        readings = thinned(self.readings, most_readings)
        layouts = [self.layouts[key] for key in {one["layout"] for one in readings} & self.layouts.keys()]
        rounds = list(self.rounds)[-most_readings:]
        return {**own, "readings": readings, "layouts": layouts, "rounds": rounds, "epochs": list(self.epochs)}


class Journal:
    def __init__(self) -> None:
        self.changes = 0
        self.urgent_changes = 0  # that should be judged at once
        self.listeners: set[Callable[[], None]] = set()
        self._by_rank: dict[int, _Training] = {}

    def add(self, pid: int, rank: int, facts: Sequence[tuple[str, Json]]) -> None:
        training = self._by_rank.get(rank)
        if training is None and len(self._by_rank) < _MOST_RANKS:
            training = self._by_rank[rank] = _Training(pid)
        elif training and training.pid != pid and training.has_ended:
            # Flower may start a process for each round.
            training = self._by_rank[rank] = _Training(pid, rounds=training.rounds)
        if training is None or training.pid != pid:
            return
        for kind, fact in facts:
            training.add(kind, dict(fact))
        self._changed(is_urgent=any(kind in _FIRST_ONLY for kind, _ in facts))

    def end(self, pid: int) -> None:
        for training in self._by_rank.values():
            if training.pid == pid and not training.has_ended:
                training.has_ended = True
                self._changed(is_urgent=True)

    def clear(self) -> None:
        self._by_rank.clear()
        self._changed(is_urgent=True)

    def _changed(self, is_urgent: bool) -> None:
        self.changes += 1
        self.urgent_changes += is_urgent
        for listener in list(self.listeners):
            listener()

    def pid_of(self, rank: int) -> int | None:
        return self._by_rank[rank].pid if rank in self._by_rank else None

    def to_wire(self, most_readings: int) -> list[Json]:
        return [training.to_wire(rank, most_readings) for rank, training in sorted(self._by_rank.items())]
