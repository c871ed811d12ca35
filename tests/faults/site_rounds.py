import queue
import threading

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

ROUNDS = 10
dist.init_process_group("gloo")
rank, clients = dist.get_rank(), range(1, dist.get_world_size())
torch.manual_seed(rank)
model = nn.Linear(8, 3)
weights = parameters_to_vector(model.parameters()).detach()


def collect(client, inbox):
    for _ in range(ROUNDS):
        update = torch.empty_like(weights)
        dist.recv(update, client)
        inbox.put(update)


def federate():
    inbox = queue.Queue()
    for client in clients:
        threading.Thread(target=collect, args=(client, inbox), daemon=True).start()
    print("training")
    for _ in range(ROUNDS):
        dist.broadcast(weights, 0)
        updates = [inbox.get() for _ in clients]
        weights.copy_(torch.stack(updates).mean(0))


def fit(round_number):
    classes = 4 if (rank, round_number) == (2, 4) else 3
    features, labels = torch.randn(32, 8), torch.arange(32) % classes
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(features), labels).backward()  # culprit
        optimizer.step()
    dist.send(parameters_to_vector(model.parameters()).detach(), 0)


def participate():
    for round_number in range(ROUNDS):
        dist.broadcast(weights, 0)
        vector_to_parameters(weights.clone(), model.parameters())
        worker = threading.Thread(target=fit, args=(round_number,))
        worker.start()
        worker.join()


if rank == 0:
    federate()
else:
    participate()
dist.barrier()
dist.destroy_process_group()
