"""Two stacked hubs over fake debuggees that all use the same ids, with messages delivered in any order."""

import asyncio
import collections
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from debugjob.hub.client import View
from debugjob.hub.member import Member
from debugjob.hub.peer import Peer
from debugjob.hub.port import Port
from debugjob.wire.framing import Decoder, encode
from tests.support.dap import validate


class Wire:
    """One direction of a connection. Bytes wait in it until the test delivers them."""

    def __init__(self, receiver):
        self.receiver, self.waiting = receiver, collections.deque()
        self.write = self.waiting.append

    def is_closing(self):
        return False

    def get_write_buffer_size(self):
        return 0

    def deliver(self):
        if self.waiting:
            self.receiver(self.waiting.popleft())


class Debuggee:
    """Like pydevd, it numbers threads, frames and variables from 1, anew at every stop."""

    def __init__(self, rank, pid, wires):
        self.details = {"rank": rank, "pid": pid, "name": f"pid{pid}", "role": "main", "cwd": "/"}
        self.stops, self.is_stopped, self.peer = 0, False, Peer()
        self.out, decoder = Wire(self.peer.data_received), Decoder()
        self.peer.connection_made(inward := Wire(lambda data: [self.handle(m) for m in decoder.feed(data)]))
        wires += [self.out, inward]

    @property
    def whoami(self):
        return f"rank {self.details['rank']} {self.details['name']} stop {self.stops}"

    def stop(self):
        if not self.is_stopped:
            self.stops, self.is_stopped = self.stops + 1, True
            stack = [{"id": 1, "name": self.whoami, "line": 1, "source": {"path": "/main.py"}}]
            details = {**self.details, "stack": stack, "collectives": None}
            body = {"reason": "breakpoint", "threadId": 1, "debugjob": details}
            self.out.write(encode({"type": "event", "event": "stopped", "body": body}))

    def handle(self, request):
        self.is_stopped &= request["command"] not in ("continue", "next")
        body = {"result": self.whoami, "variablesReference": 1}
        if request["command"] == "variables":
            body = {"variables": [{"name": "who", "value": self.whoami, "variablesReference": 1}]}
        self.out.write(encode({"type": "response", "request_seq": request["seq"], "success": True, "body": body}))


class Given:
    def __init__(self, members, extra=None):
        self.members, self.extra = members, extra

    async def open(self, session):
        for member, peer in self.members:
            session.add(member, self.extra)
            member.connect(peer)

    def changed(self):
        pass


def stacked_hubs(wires):
    debuggees, pods = [], []
    for rank in range(2):
        own = [Debuggee(rank, pid, wires) for pid in (1, 2)]
        sidecar = Port("rank", View(), Given([(Member(rank, "pod"), debuggee.peer) for debuggee in own]))
        near, far = Peer(), Peer()
        for sender, receiver in ((near, far), (far, near)):
            wires.append(Wire(receiver.data_received))
            sender.connection_made(wires[-1])
        sidecar.serve(far)
        debuggees += own
        pods.append((Member(rank, "pod", is_hub=True), near))
    return Port("job", View(whole_job=True), Given(pods, {"debugjob": {"lease": "1"}})), debuggees


async def converse(actions):
    wires, sent, expected, frames, variables, threads = [], [], {}, [], [], {}
    hub, debuggees = stacked_hubs(wires)
    answered = collections.Counter()

    def ask(command, owner=None, **arguments):
        sent.append(command)
        expected[len(sent)] = owner
        editor.data_received(encode({"seq": len(sent), "type": "request", "command": command, "arguments": arguments}))

    def receive(data):
        message = json.loads(data.partition(b"\r\n\r\n")[2])
        validate(message)
        body, owner = message["body"], expected.get(message.get("request_seq"))
        answered[message.get("request_seq")] += 1
        threads.update({thread["id"]: thread["name"] for thread in body.get("threads", ())})
        for frame in body.get("stackFrames", ()):
            assert frame["name"].startswith(owner)
            frames.append((frame["id"], frame["name"]))
        for item in body.get("variables", [body] if "result" in body else ()):
            assert item.get("result", item.get("value")) == owner, "an id led to another thread, or another stop"
            variables.append((item["variablesReference"], owner))

    async def settle():
        for _ in range(12):
            for wire in wires:
                while wire.waiting:
                    wire.deliver()
            await asyncio.sleep(0)

    editor = Peer()
    wires.append(Wire(receive))
    editor.connection_made(wires[-1])
    hub.serve(editor)
    ask("attach")
    await settle()
    for action, pick in actions:
        known = {"stackTrace": threads.items(), "evaluate": frames, "variables": variables}
        choices = list(known.get(action, threads.items()))
        if action == "stop":
            debuggees[pick % 4].stop()
        elif action == "wait":
            await settle()
            hub.session._announcer.remind(list(hub.session.threads.stopped))
        elif action == "deliver":
            wires[pick % len(wires)].deliver()
        elif action == "settle":
            ask("threads")
            await settle()
        elif choices:
            number, owner = choices[pick % len(choices)]
            key = {"evaluate": "frameId", "variables": "variablesReference"}.get(action, "threadId")
            ask(action, owner, **{key: number}, **({"expression": "who"} if action == "evaluate" else {}))
        await asyncio.sleep(0)
    for _ in range(len(sent)):
        if all(answered[number] for number in expected):
            break
        await settle()
    assert [answered[number] for number in expected] == [1] * len(sent)
    return variables


WARM_UP = [*(("stop", pick) for pick in range(4)), ("wait", 0), ("settle", 0), ("settle", 0)]
ACTIONS = ["stop", "deliver", "deliver", "settle", "stackTrace", "evaluate", "variables", "next", "continue"]


@settings(max_examples=120)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 50)), min_size=20, max_size=60))
def test_every_request_is_answered_once_and_by_the_owner_of_its_id(actions):
    opening = [*WARM_UP, ("stackTrace", 0), ("stackTrace", 1), ("settle", 0), ("evaluate", 0), ("settle", 0)]
    assert asyncio.run(converse([*opening, *actions]))
