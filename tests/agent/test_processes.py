"""Every process of a rank appears on its one port."""

import pytest

from tests.support.commands import wait_until

pytestmark = pytest.mark.long

FAMILY = """
    import multiprocessing, os, subprocess, sys
    import cues

    def child(kind, early):
        if early:
            cues.wait("go")
        os.write(1, b"ran \\n")  # child

    def start(early):
        started = []
        if os.fork() == 0:
            child("os.fork", early)
            os._exit(0)
        for kind in ("fork", "spawn", "forkserver"):
            started.append(multiprocessing.get_context(kind).Process(target=child, args=(kind, early)))
            started[-1].start()
        subprocess.run([sys.executable, "main.py", "early" if early else "late"], check=True)
        for process in started:
            process.join()

    if __name__ == "__main__" and len(sys.argv) > 1:
        child("subprocess", sys.argv[1] == "early")
    elif __name__ == "__main__":
        start(early=True)
        start(early=False)
        cues.wait("end")
"""
KINDS = ["fork", "forkserver", "os.fork", "spawn", "subprocess"]


def test_children_running_at_attach_and_born_later_all_stop(run, python):
    job = run(FAMILY, python)
    job.expect("waiting for go", len(KINDS))
    with job.client() as dap:
        dap.attach()
        wait_until(lambda: len(dap.threads()) > len(KINDS), "every child")  # attaching waits for no slow one
        dap.set_breakpoints(job.main, [{"line": job.line("child")}])
        job.cue("go")
        for early in ("True", "False"):
            threads = dap.stopped_threads(len(KINDS))
            assert sorted(dap.evaluate("kind", thread).strip("'") for thread in threads) == KINDS
            assert {dap.evaluate("early", thread) for thread in threads} == {early}
            dap.resume(threads[0])
        job.expect("ran ", 2 * len(KINDS))
        assert all(message["type"] != "request" for message in dap.received)  # no child sessions
    job.cue("end")
    assert job.finish() == 0


def test_forking_again_and_again_while_attached_never_hangs(run, python):
    program = """
        import os, subprocess, threading
        def fork_often():
            for _ in range(10):
                subprocess.run(["true"], preexec_fn=lambda: None)
                child = os.fork()
                if child == 0:
                    os._exit(0)
                os.waitpid(child, 0)
        threads = [threading.Thread(target=fork_often) for _ in range(2)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        print("forked")  # done
    """
    job = run(program, python, wait=True)
    with job.client() as dap:
        dap.attach(job.at("done"))
        dap.resume(dap.stopped())
        assert job.finish() == 0


LOADER = """
    import sys, torch, cues

    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 2
        def __getitem__(self, index):
            awake = "pydevd" in sys.modules and sys.modules["pydevd"].get_global_debugger() is not None  # item
            return index, awake

    if __name__ == "__main__":
        def loader():
            return torch.utils.data.DataLoader(
                Data(), num_workers=1, multiprocessing_context=sys.argv[1], persistent_workers=True, batch_size=2
            )
        early = loader()
        list(early)
        cues.wait("go")
        for _, awake in [*early, *loader()]:
            print("awake", awake.tolist())
        print("between")  # between
        list(early)
        list(loader())
        print("finished")
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_loader_workers_wake_only_for_a_breakpoint_in_their_code(run, torch_python, method):
    job = run(LOADER, torch_python, args=[method])
    job.expect("waiting for go")
    with job.client() as dap:
        dap.attach(job.at("between"))
        job.cue("go")
        main = dap.stopped()
        assert job.expect(r"awake (.*)", 2) == ["[False, False]"] * 2

        dap.set_breakpoints(job.main, [{"line": job.line("item"), "condition": "index == 0"}])
        dap.resume(main)
        pids = set()
        for _ in ("running already", "born later"):
            worker = dap.stopped()
            assert dap.threads()[worker] == "rank 0 loader worker 0"
            pids.add(dap.evaluate("__import__('os').getpid()", worker))
            dap.resume(worker)
        assert len(pids) == 2
        assert job.finish() == 0


WORKER = """
    import os, sys, torch
    import torch.distributed as dist

    def work(rank=None):
        dist.init_process_group("gloo", **({} if rank is None else {"rank": rank, "world_size": 2}))
        total = torch.ones(1)
        dist.all_reduce(total)  # reduce
        print("total", total.item())
        dist.destroy_process_group()

    if __name__ == "__main__":
        torch.multiprocessing.spawn(work, nprocs=2) if "spawn" in sys.argv else work()
"""


@pytest.mark.parametrize("launcher", [["-m", "torch.distributed.run", "main.py"], ["main.py", "spawn"]], ids=" ".join)
def test_a_launchers_workers_share_one_port_under_their_own_ranks(run, torch_python, launcher):
    job = run(WORKER, command=[torch_python, *launcher], processesPerPod=2, wait=True)
    with job.client() as dap:
        dap.attach(job.at("reduce"))
        threads, names = dap.stopped_threads(2), dap.threads()
        assert [names[thread].split()[:2] for thread in threads] == [["rank", "0"], ["rank", "1"]]
        assert names[threads[1]].endswith("(job-rank-0)")
        assert len(names) == (3 if "spawn" in launcher else 2)  # torchrun itself is not listed
        dap.step(threads[0])
        assert dap.evaluate("@all total.item()", threads[0]) == "0-1: 2.0"
    assert job.finish() == 0
