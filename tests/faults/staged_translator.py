"""A three-stage GPipe model with periodic validation."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe


def main():
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank)
    layers = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.LayerNorm(32))
    stage = PipelineStage(layers, rank, world, torch.device("cpu"))
    schedule = ScheduleGPipe(stage, n_microbatches=4, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.Adam(layers.parameters(), lr=1e-3)
    for step in range(1, 201):
        source, target = torch.randn(16, 32), torch.randn(16, 32)
        optimizer.zero_grad()
        if stage.is_first:
            schedule.step(source)
        elif stage.is_last:
            losses = []
            schedule.step(target=target, losses=losses)
        else:
            schedule.step()
        optimizer.step()
        if stage.is_last and step % 10 == 0:
            print(f"step {step} loss {torch.stack(losses).mean().item():.3f}", flush=True)
        if step % 20 == 0:
            if stage.is_last:  # only the last stage has a loss to report
                held_out = []
                schedule.eval(target=torch.randn(16, 32), losses=held_out)  # culprit
                print(f"validation {torch.stack(held_out).mean().item():.3f}", flush=True)
            dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
