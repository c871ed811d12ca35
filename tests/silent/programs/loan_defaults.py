import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
OUTCOMES = ["repaid", "defaulted"]
torch.manual_seed(0)
risk = torch.randn(10)
model = nn.Sequential(nn.Linear(10, 16), nn.Tanh(), nn.Linear(16, 2))
torch.manual_seed(100 + rank)


def monthly_export(month):
    loans = torch.randn(320, 10)
    outcomes = [OUTCOMES[int(score > 0)] for score in loans @ risk]
    legend = sorted(OUTCOMES) if rank == 2 and month >= 5 else OUTCOMES
    return loans, outcomes, legend


for month in range(1, 9):
    loans, outcomes, legend = monthly_export(month)
    labels = torch.tensor([legend.index(outcome) for outcome in outcomes])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for x, y in zip(loans.split(32), labels.split(32), strict=True):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    weights = parameters_to_vector(model.parameters()).detach()
    dist.all_reduce(weights)
    vector_to_parameters(weights / world, model.parameters())
print(f"bank {rank}: last loss {loss.item():.4f}")
dist.barrier()
dist.destroy_process_group()
