"""A seeded client that stops at random lines and looks at everything, as a curious user would."""

import ast
import collections
import random
from concurrent.futures import ThreadPoolExecutor

STOPS = 3
LEVELS = 2
NAMES = 3  # hovered at each stop, and as many compared across ranks
STEP_CHANCE = 0.25
IN_FLIGHT = 16  # the hub's time limit on a request includes its wait behind the others
RUN_ONCE = ("main", "__init__")


def code_lines(path):
    """The lines that run once, and those that run at every step: in a loop, or in a function not in RUN_ONCE."""
    once, recurring = [], []

    def visit(node, lines):
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.FunctionDef):
                visit(child, once if child.name in RUN_ONCE else recurring)
            elif isinstance(child, ast.ClassDef):
                visit(child, lines)
            elif isinstance(child, ast.stmt) and not isinstance(child, ast.Import | ast.ImportFrom):
                if not (isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant)):
                    lines.append(child.lineno)
                visit(child, recurring if isinstance(child, ast.For) else lines)

    visit(ast.parse(path.read_text()), once)
    return once, recurring


class Explorer:
    def __init__(self, seed):
        self.seed = seed
        self.stops = []  # at each, where the stopped threads stood
        self.variables = 0

    def attach(self, client, path):
        client.attach({path: self._draw_lines(path)}, redirectOutput=True)

    def explore(self, client, path):
        """Never waits for one thread in particular, which may itself be waiting for a paused one."""
        while len(self.stops) < STOPS and _await_stop(client):
            if not (threads := self._inspect_stopped(client)) or len(self.stops) == STOPS:
                continue
            client.set_breakpoints(path, self._draw_lines(path))
            chance = self._random("move")
            command = chance.choice(["next", "stepIn", "stepOut"]) if chance.random() < STEP_CHANCE else "continue"
            for thread in threads:
                client.request(command, threadId=thread, singleThread=True)
        client.disconnect()

    def _random(self, purpose):
        """A generator for each choice, so that the order in which ranks arrive does not change the others."""
        return random.Random(f"{self.seed} {len(self.stops)} {purpose}")

    def _draw_lines(self, path):
        """The first of them to be reached wins. Some let a hit pass, so that the stops spread over the steps."""
        once, recurring = code_lines(path)
        chance = self._random("lines")
        later = [{"line": line, "hitCondition": f">= {chance.randint(1, 2)}"} for line in chance.sample(recurring, 2)]
        return chance.sample(once, 1) + later

    def _inspect_stopped(self, client):
        """Also the threads that stop meanwhile."""
        seen, places = [], []
        while arrivals := _stopped_threads(client, but=seen):
            if not seen:
                self.stops.append(places)
            seen += arrivals
            places += [f"{name} in {stack[0]['name']}:{stack[0]['line']}" for name, stack in arrivals.values()]
            with ThreadPoolExecutor() as pool:
                counts = [pool.submit(self._inspect, client, *arrival) for arrival in arrivals.values()]
            self.variables += sum(count.result() for count in counts)
        return seen

    def _inspect(self, client, name, stack):
        chance = self._random(name)
        seen, count = {0}, 0
        for frame in [stack[0], *chance.sample(stack[1:], min(1, len(stack) - 1))]:
            scopes = client.request("scopes", frameId=frame["id"])["scopes"]
            level = _children(client, scopes, seen)
            names = sorted({variable["name"] for variable in level if variable["name"].isidentifier()})
            count += len(level)
            for _ in range(LEVELS):
                level = _children(client, level, seen)
                count += len(level)
            for prefix, context in (("", "hover"), ("@all ", "repl")):
                for chosen in chance.sample(names, min(NAMES, len(names))):
                    client.request("evaluate", expression=prefix + chosen, frameId=frame["id"], context=context)
        return count


def _await_stop(client):
    """False once the program has ended on some rank."""

    def is_news(message):
        return message.get("event") == "stopped" or " ended with code " in message.get("body", {}).get("output", "")

    return client.take(is_news, "stop")["event"] == "stopped"


def _stopped_threads(client, but):
    threads = {thread: name for thread, name in client.threads().items() if thread not in but}
    return {thread: (name, stack) for thread, name in threads.items() if (stack := client.stack(thread))}


def _children(client, parents, seen):
    children, asked = [], collections.deque()
    for parent in parents:
        if (reference := parent["variablesReference"]) not in seen:
            seen.add(reference)
            asked.append(client.send("variables", variablesReference=reference))
        if len(asked) == IN_FLIGHT:
            children += client.response(asked.popleft())["variables"]
    for number in asked:
        children += client.response(number)["variables"]
    return children
