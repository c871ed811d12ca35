"""Many debug sessions as one. It runs in each sidecar, over a pod's processes, and on the laptop, over a job's pods.

Everything runs on one event loop, and nothing blocks it.
- A `Port` accepts clients and lets one at a time into its `Session`. It alone ends a session.
- Each client request is a task, so one that waits for a slow rank holds up no other.
- A `Member` is one debuggee's connection. Its events are handled as they arrive, in order.
- `Debuggees` supplies the members, and is told what they must know beyond DAP.

When the client is another hub, the session relays: it passes every thread and stop on as its members reported
them, in the agent's dialect (see agent/engine/messages.py), and moves only the thread that it is told to. So the
policy of what moves together, and what is announced when, is applied once, by the hub nearest to the editor.
"""
