"""Who waits for whom. Each group is a node between its ranks, which keeps the graph as small as the job."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from ..wire.ranks import name_ranks
from .evidence import Collective
from .stances import Stance, describe_all
from .verdict import Verdict, at, odd_ones

_SAME_SHAPES = ("all_reduce", "broadcast", "reduce", "all_gather")
_SAME_ORDER = "make every rank of the group make the same calls in the same order"


class WaitGraph:
    def __init__(self, stances: list[Stance]) -> None:
        self.stances = {stance.rank: stance for stance in stances}
        self.edges: dict[Hashable, list[Hashable]] = {}
        self.by_group: dict[str, list[Stance]] = defaultdict(list)
        self.waiters = [stance for stance in stances if stance.is_waiting]
        for stance in self.waiters:
            self.edges[stance.rank] = [self._awaited_by(stance)]
        self.edges["anyone"] = [s.rank for s in stances if not s.is_waiting and not s.is_idle] or list(self.stances)
        self.edges["handlers"] = [stance.rank for stance in stances if stance.handlers]
        self.edges["latecomers"] = [s.rank for s in stances if s.thread.wait.kind != "rendezvous"]
        for key, waiting in self.by_group.items():
            self.edges[key] = self._absent(waiting)

    def _awaited_by(self, stance: Stance) -> Hashable:
        wait = stance.thread.wait
        if stance.pending or wait.kind == "collective":
            # Names are counted per rank, so two groups of different ranks may share one.
            key = f"{stance.group}/{(stance.process.groups.get(stance.group or '') or [-1])[0]}"
            self.by_group[key].append(stance)
            return key
        if wait.peer is not None:
            return wait.peer
        return {"future": "handlers", "rendezvous": "latecomers"}.get(wait.kind, "anyone")

    def _absent(self, waiting: list[Stance]) -> list[Hashable]:
        first = waiting[0]
        sequence = min((stance.pending.sequence for stance in waiting if stance.pending), default=None)
        there = {stance.rank for stance in waiting}
        members = first.process.groups.get(first.group or "") or self.stances

        def has_come(rank: int) -> bool:
            entries = self.stances[rank].process.collectives if rank in self.stances and sequence is not None else ()
            return any(entry.group == first.group and entry.sequence >= (sequence or 0) for entry in entries)

        absent = [rank for rank in members if rank not in there]
        return [rank for rank in absent if not has_come(rank)] or list(absent)

    def awaited(self) -> list[int]:
        """Ranks that hold others up and wait for nobody. Some may have ended."""
        reached = {target for stance in self.waiters for target in self.edges[stance.rank]}
        reached |= {target for node in reached if isinstance(node, str) for target in self.edges[node]}
        return sorted(node for node in reached if isinstance(node, int) and node not in self.edges)

    def cycle(self) -> list[Stance]:
        """What is left when those for whom nobody waits are taken away, again and again."""
        incoming = Counter(target for targets in self.edges.values() for target in targets)
        free = [node for node in self.edges if not incoming[node]]
        while free:
            for target in self.edges.get(free.pop(), ()):
                incoming[target] -= 1
                if not incoming[target]:
                    free.append(target)
        return [stance for stance in self.waiters if incoming[stance.rank]]


def _stuck(graph: WaitGraph, kind: str, blamed: list[Stance], words: str, advice: str) -> Verdict:
    summary = f"{name_ranks(stance.rank for stance in blamed)} {words}"
    return Verdict(
        "stuck", kind, summary, advice, [s.culprit for s in blamed], describe_all(list(graph.stances.values()))
    )


def _signature(entry: Collective) -> Hashable:
    return entry.op, str(entry.shapes) if entry.op in _SAME_SHAPES else ""


def mismatch(graph: WaitGraph) -> Verdict | None:
    """Ranks that have made different calls as the same collective of a group."""
    calls: dict[tuple[str, Hashable, int], dict[int, Collective]] = defaultdict(dict)
    for stance in graph.stances.values():
        for entry in stance.process.collectives:
            lowest = (stance.process.groups.get(entry.group) or [-1])[0]
            calls[entry.group, lowest, entry.sequence][stance.rank] = entry
    held_up = {key.partition("/")[0] for key in graph.by_group}
    for key in sorted(calls, key=lambda key: key[2]):
        entries = calls[key]
        if key[0] in held_up and (odd := odd_ones({rank: _signature(entry) for rank, entry in entries.items()})):
            return _explain_mismatch(graph, entries, odd)
    return None


def _explain_mismatch(graph: WaitGraph, entries: dict[int, Collective], odd: list[int]) -> Verdict:
    def habit(rank: int) -> int:
        return sum(_signature(entry) == _signature(entries[rank]) for entry in graph.stances[rank].process.collectives)

    if len(odd) == len(entries):  # in a tie, the ranks that broke their habit
        rarest = min(map(habit, odd))
        odd = [rank for rank in odd if habit(rank) == rarest]
    blamed = [graph.stances[rank] for rank in odd]
    own = entries[odd[0]]
    other = next(rank for rank, entry in entries.items() if _signature(entry) != _signature(own))
    usual, theirs = entries[other], graph.stances[other]
    here, there = at(blamed[0].place) * (not own.is_done), at(theirs.place) * (not usual.is_done)
    if own.op == usual.op:
        words = f"gives {own.op} the shapes {own.shapes}{here}, the others {usual.shapes}"
        return _stuck(graph, "shape-mismatch", blamed, words, "give the tensor the same shape on every rank")
    words = f"called {own.op}{here} as collective #{own.sequence}, where rank {other} called {usual.op}{there}"
    if (
        any(s.pending and s.thread.wait.kind != "collective" for s in (blamed[0], theirs))
        and habit(odd[0]) + habit(other) > 2
    ):
        advice = "give every rank the same number of batches, or train inside `with model.join():`"
        return _stuck(graph, "uneven-batches", blamed, words, advice)
    return _stuck(
        graph, "collective-mismatch", blamed, words, f"one of them skipped, added or moved a call: {_SAME_ORDER}"
    )


def deadlock(graph: WaitGraph, job: str) -> Verdict | None:
    cycle = graph.cycle()
    if not cycle:
        return None
    kinds = {stance.thread.wait.kind for stance in cycle if not stance.pending}
    partners = f"in a circle of {name_ranks(stance.rank for stance in cycle)}"
    if kinds & {"rpc", "future"}:
        blamed = [stance for stance in cycle if stance.handlers] or cycle
        advice = f"a handler may be waiting for a free thread or for its own caller; see: debugjob stacks {job}"
        return _stuck(graph, "rpc-deadlock", blamed, f"waits for an RPC{at(blamed[0].place)}, {partners}", advice)
    if not kinds & {"send", "recv"} and (strays := _on_the_wrong_group(graph, cycle)):
        words = f"calls {strays[0].op}{at(strays[0].place)} on another group than the ranks that wait for it there"
        return _stuck(graph, "wrong-group", strays, words, "check the group that it passes; None means every rank")
    # Those whose position is rarest in the whole job.
    positions = {s.rank: (str(s.place), s.op, s.group) for s in graph.stances.values()}
    counts = Counter(positions.values())
    rarest = min(counts[positions[stance.rank]] for stance in cycle)
    blamed = [stance for stance in cycle if counts[positions[stance.rank]] == rarest]
    words = f"waits in {blamed[0].op}{at(blamed[0].place)}, {partners}"
    if kinds & {"send", "recv"}:
        return _stuck(graph, "send-recv-deadlock", blamed, words, "match each send with a recv, or use isend and irecv")
    return _stuck(graph, "collective-order", blamed, words, _SAME_ORDER)


def _on_the_wrong_group(graph: WaitGraph, cycle: list[Stance]) -> list[Stance]:
    """Of ranks at one line but on different groups, those that share their group with ranks from elsewhere."""
    groups_at, places_on = defaultdict(set), defaultdict(set)
    for stance in cycle:
        groups_at[str(stance.place)].add(stance.group)
    for stance in graph.waiters:
        places_on[stance.group].add(str(stance.place))
    split = [stance for stance in cycle if len(groups_at[str(stance.place)]) > 1]
    strays = [stance for stance in split if len(places_on[stance.group]) > 1]
    return strays or [split[index] for index in (odd_ones(dict(enumerate(s.group for s in split))) if split else ())]
