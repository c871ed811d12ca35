"""Demand forecasting with a GRU; resumes from the node's local scratch disk. Configured with Hydra."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import hydra
import torch
import torch.distributed as dist
from hydra.core.config_store import ConfigStore
from torch import nn
from torch.nn.parallel import DistributedDataParallel


@dataclass
class Config:
    steps: int = 400
    validate_every: int = 50
    lr: float = 0.003


ConfigStore.instance().store(name="forecast", node=Config)


def latest_checkpoint(model):
    with tempfile.TemporaryDirectory() as scratch:
        for step in (100, 120) if dist.get_rank() == 1 else (100,):  # what the preempted run left on each node
            torch.save({"model": model.state_dict(), "step": step}, Path(scratch, f"step{step:06}.pt"))
        return torch.load(max(Path(scratch).glob("step*.pt")))


@hydra.main(version_base=None, config_name="forecast")
def main(cfg):
    dist.init_process_group("gloo")
    net = nn.GRU(4, 4, batch_first=True)
    checkpoint = latest_checkpoint(net)
    net.load_state_dict(checkpoint["model"])
    print(f"resuming at step {checkpoint['step']}", flush=True)
    model = DistributedDataParallel(net)
    optimizer = torch.optim.Adam(model.parameters(), lr=cfg.lr)
    for step in range(checkpoint["step"] + 1, cfg.steps + 1):
        sales = torch.randn(8, 15, 4)
        loss = nn.functional.l1_loss(model(sales[:, :-1])[0], sales[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % cfg.validate_every == 0:
            with torch.no_grad():
                print(f"step {step} error {(net(sales)[0] - sales).abs().mean():.3f}", flush=True)
            dist.barrier()  # culprit
    dist.destroy_process_group()


if __name__ == "__main__":
    sys.argv += ["hydra.run.dir=.", "hydra.output_subdir=null", "hydra/job_logging=disabled"]
    main()
