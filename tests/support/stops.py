"""A job whose ranks all stand at a marked line, for tests that only ask questions there."""

import contextlib
import sys

from .dap import DapError
from .jobs import LocalRun, write_job


class Stopped:
    def __init__(self, job, dap, ranks):
        self.job, self.dap, self.ranks = job, dap, ranks
        self.threads = dap.stopped_threads(ranks)

    def ask(self, expression, rank=0, context="repl"):
        """The result, or the last line of the error."""
        try:
            return self.dap.evaluate(expression, self.threads[rank], context=context)
        except DapError as error:
            return str(error).strip().rpartition("\n")[2]

    def variables(self, rank=0):
        return self.dap.variables(self.threads[rank])

    def children(self, variable):
        listed = self.dap.request("variables", variablesReference=variable["variablesReference"])["variables"]
        return {child["name"]: child for child in listed}

    def run_to(self, marker):
        self.dap.set_breakpoints(self.job.main, [self.job.line(marker)])
        self.dap.resume(self.threads[0])
        self.threads = self.dap.stopped_threads(self.ranks)

    def finish(self):
        """Detaches, and returns the job's output once it has succeeded."""
        self.dap.disconnect()
        assert self.job.finish() == 0
        return self.job.output


@contextlib.contextmanager
def stopped(directory, program, ranks=1, python=sys.executable, marker="stop", **spec):
    file = write_job(directory, program, python, wait=True, ranks=ranks, debug={"onException": "Exit"}, **spec)
    with LocalRun(file) as job, job.whole_job() as dap:
        dap.attach(job.at(marker))
        yield Stopped(job, dap, ranks)
