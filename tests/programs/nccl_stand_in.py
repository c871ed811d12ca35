"""A ProcessGroupNCCL for CPUs, which waits, records and times out as torch's does. It moves no data.

Import it before torch. Ranks meet through files, and a thread stands for both the GPU and torch's watchdog.
"""

import itertools
import json
import os
import pickle
import sys
import threading
import time
from datetime import timedelta

_entries, _status, _numbers = [], {}, itertools.count()


def _dump(includeCollectives=True, onlyActive=False):
    entries = [dict(entry) for entry in _entries if includeCollectives and not (onlyActive and entry["retired"])]
    return json.dumps({"pg_status": dict(_status), "entries": entries}).encode()


def _install(native):
    class Work(native.Work):
        def __init__(self, group, entry):
            super().__init__()
            self._group, self._entry = group, entry

        def wait(self, timeout=None):
            while self._group.is_blocking and not self._group.has_finished(self._entry):
                if _is_overdue(self._entry):
                    raise RuntimeError(f"timed out in blocking wait after {self._entry['timeout_ms']} ms")
                time.sleep(0.01)
            return True

    class ProcessGroupNCCL(native.ProcessGroup):
        class Options(native.ProcessGroupGloo._Options):
            pass

        def __init__(self, store, rank, size, options):
            super().__init__(rank, size)
            self.options, self.uid, self.error = options, next(_numbers), None
            self.is_blocking = os.environ.get("TORCH_NCCL_BLOCKING_WAIT", os.environ.get("NCCL_BLOCKING_WAIT")) == "1"
            self._ends_process = os.environ.get("TORCH_NCCL_ASYNC_ERROR_HANDLING", "3") in "13"
            self._store, self._name, self._count, self._extension = store, options.group_name, 0, 0
            self._open = []
            if not self.is_blocking:
                threading.Thread(target=self._watch, daemon=True).start()

        def getBackendName(self):
            return "nccl"

        def _set_sequence_number_for_group(self):
            pass

        def _set_default_timeout(self, timeout):
            _real_timeout().__set__(self.options, timeout)

        def _add_ephemeral_timeout(self, timeout):
            self._extension += timeout // timedelta(milliseconds=1)

        def allreduce(self, tensors, opts):
            if not self._count:
                self._connect()
            self._count += 1
            entry = self.record("nccl:all_reduce")
            entry["extension"] = self._extension
            if not self.is_blocking:  # or no watchdog would count it
                _status[self.uid]["last_enqueued_collective"] = str(self._count)
                self._open.append(entry)
            open(f"nccl-{self._name}-{self._count}-{self.rank()}", "w").close()
            return Work(self, entry)

        def record(self, name):
            """An entry that nothing else follows up, as a coalesced call leaves."""
            _status.setdefault(self.uid, {"last_enqueued_collective": "-1", "last_completed_collective": "-1"})
            entry = {
                "record_id": len(_entries),
                "pg_id": self.uid,
                "process_group": [self._name, ""],
                "collective_seq_id": self._count,
                "profiling_name": name,
                "time_created_ns": time.time_ns(),
                "timeout_ms": _real_timeout().__get__(self.options) // timedelta(milliseconds=1),
                "input_sizes": [],
                "state": "scheduled",
                "retired": False,
            }
            _entries.append(entry)
            return entry

        def _connect(self):
            if self.rank() == 0:
                self._store.set("id", "")
            else:  # in C++, as torch's is
                getattr(native.Store.get, "__wrapped__", native.Store.get)(self._store, "id")

        def has_finished(self, entry):
            marks = (f"nccl-{self._name}-{entry['collective_seq_id']}-{rank}" for rank in range(self.size()))
            return all(map(os.path.exists, marks))

        def synchronize(self):
            while self._open and not self.error:
                time.sleep(0.01)
            if self.error:
                raise RuntimeError(self.error)

        def _watch(self):
            while not self.error:
                time.sleep(0.02)
                if self._open and self.has_finished(entry := self._open[0]):
                    _status[self.uid]["last_completed_collective"] = str(entry["collective_seq_id"])
                    self._open.pop(0).update(retired=True, state="completed")
                elif self._open and _is_overdue(self._open[0]):
                    self.error = f"Watchdog caught collective operation timeout after {self._open[0]['timeout_ms']} ms"
                    if self._ends_process:
                        os.abort()

    def _real_timeout():
        """What C++ would see."""
        field = native.Backend.Options._timeout
        return getattr(field, "real", field)

    native.ProcessGroupNCCL, native._DEFAULT_PG_NCCL_TIMEOUT = ProcessGroupNCCL, timedelta(minutes=10)
    native._dump_nccl_trace_json = _dump
    native._dump_nccl_trace = lambda: pickle.dumps(json.loads(_dump()))


def _is_overdue(entry):
    return (time.time_ns() - entry["time_created_ns"]) / 1e6 > entry["timeout_ms"] + entry["extension"]


class _BeforeC10d:
    @staticmethod
    def find_spec(name, path=None, target=None):
        native = sys.modules.get("torch._C._distributed_c10d")
        if name == "torch.distributed.distributed_c10d" and not hasattr(native, "ProcessGroupNCCL"):
            _install(native)


sys.meta_path.insert(0, _BeforeC10d)
