"""Federated averaging: rank 0 is the server, every other rank a hospital with its own records."""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters


def local_training(model, rank):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(25 + 15 * rank):  # hospitals differ in size
        time.sleep(0.06)  # querying the records
        records = torch.randn(16, 20)
        loss = nn.functional.cross_entropy(model(records), (records[:, 0] > 0).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return parameters_to_vector(model.parameters()).detach()


def main():
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    model = nn.Sequential(nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 2))
    weights = parameters_to_vector(model.parameters()).detach()
    for round_number in range(5):
        dist.broadcast(weights, src=0)
        if rank == 0:
            updates = [torch.empty_like(weights) for _ in range(1, world)]
            for client, update in enumerate(updates, start=1):
                dist.recv(update, src=client)
            weights = torch.stack(updates).mean(0)
            print(f"round {round_number} norm {weights.norm():.3f}", flush=True)
        else:
            vector_to_parameters(weights.clone(), model.parameters())
            dist.send(local_training(model, rank), dst=0)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
