"""The variables through which a rank's agent and sidecar learn the job's debug settings."""

from ..api.names import rank_name
from ..api.spec import DebugJob
from ..wire import environment


def debug_environment(job: DebugJob, rank: int, run_dir: str, attach_hint: str) -> dict[str, str]:
    debug = job.spec.debug
    checks = {
        environment.CHECKS: debug.checks or "",
        environment.CHECK_HOLD_SECONDS: str(debug.hold_seconds) if debug.checks == "Hold" else "",
        environment.IGNORED: ",".join(debug.ignore or ()),
    }
    return {
        environment.RUN_DIR: run_dir,
        environment.POD_RANK: str(rank),
        environment.POD_NAME: rank_name(job.metadata.name, rank),
        environment.WAIT_AT_START: "1" if rank in (debug.wait_for or ()) else "0",
        environment.WAIT_SECONDS: str(debug.wait_seconds),
        environment.HOLD_SECONDS: str(debug.hold_seconds if debug.on_exception == "Hold" else 0),
        environment.STALL_SECONDS: str(debug.stall_seconds),
        environment.TIMEOUTS: debug.timeouts,
        environment.ATTACH_HINT: attach_hint,
        **{name: value for name, value in checks.items() if value},
    }
