"""A weather emulator trained as a 1F1B pipeline; only the first stage reads the fields."""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B


def fields(step):
    now = torch.randn(24, 48, generator=torch.Generator().manual_seed(step))
    return now, now.roll(1, dims=1)


def main():
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    layers = nn.Sequential(nn.Linear(48, 96), nn.SiLU(), nn.Linear(96, 48))
    stage = PipelineStage(layers, rank, world, torch.device("cpu"))
    schedule = Schedule1F1B(stage, n_microbatches=6, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.Adam(layers.parameters(), lr=1e-3)
    for step in range(300):
        now, later = fields(step)
        optimizer.zero_grad()
        if stage.is_first:
            time.sleep(0.005)
            schedule.step(now)
        elif stage.is_last:
            losses = []
            schedule.step(target=later, losses=losses)
            if step % 50 == 0:
                print(f"step {step} loss {torch.stack(losses).mean().item():.3f}", flush=True)
        else:
            schedule.step()
        optimizer.step()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
