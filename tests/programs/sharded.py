"""FSDP2 on a mesh of two replicas by two shards, beside DDP and an unfinished collective."""

import hashlib

import torch
import torch.distributed as dist
import torch.distributed.nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import init_device_mesh


class Layer(torch.nn.Linear):
    def forward(self, inputs):
        self.seen = [self.weight]
        return super().forward(inputs)  # in a pass


class Metric:
    def __repr__(self):
        dist.barrier()
        return "Metric()"


def train():
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    model = torch.nn.Sequential(Layer(8, 16), torch.nn.Linear(16, 2))
    whole_norm = model[0].weight.norm().item()
    fully_shard(model[0], mesh=mesh)
    fully_shard(model, mesh=mesh)
    ddp = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(8, 2), torch.nn.Dropout()))
    flat, sliced = (
        FullyShardedDataParallel(torch.nn.Linear(7, 4), device_id=torch.device("cpu"), use_orig_params=keeps)
        for keeps in (False, True)
    )
    sliced(torch.ones(7)).sum().backward()
    optimizer = torch.optim.AdamW([*model.parameters(), *ddp.parameters()], foreach=False)
    metric, inputs, ones = Metric(), torch.ones(2, 8) * (rank + 1), torch.ones(1)
    for step in range(2):
        loss = model(inputs).sum() + ddp(inputs).sum()
        (freed,) = model[0].seen
        loss.backward()  # forward done
        weight, grad, total = model[0].weight, model[0].weight.grad, model[0].weight.sum()
        optimizer.step()  # backward done
        optimizer.zero_grad()
    pending = functional.all_reduce(ones, "sum", dist.group.WORLD) if rank == 0 else None
    result = pending if rank == 0 else functional.all_reduce(ones, "sum", dist.group.WORLD)  # one has begun
    weights = [p.full_tensor() for p in model.parameters()] + list(ddp.parameters())
    digest = hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in weights)).hexdigest()
    print("RESULT", result.sum().item(), digest)


dist.init_process_group("gloo")
rank = dist.get_rank()
train()
dist.barrier()
dist.destroy_process_group()
