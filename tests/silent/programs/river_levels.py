import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.post_localSGD_hook import PostLocalSGDState, post_localSGD_hook
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
WARMUP, PERIOD, STEPS = 10, 5, 61
torch.manual_seed(0)
catchment = torch.rand(14, 1) / 2
model = DistributedDataParallel(nn.Sequential(nn.Linear(14, 24), nn.ReLU(), nn.Linear(24, 1)))
alone, _ = dist.new_subgroups(group_size=1)
model.register_comm_hook(PostLocalSGDState(None, alone, start_localSGD_iter=WARMUP), post_localSGD_hook)
averager = PeriodicModelAverager(period=PERIOD, warmup_steps=WARMUP)
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
torch.manual_seed(1 + rank)

for _ in range(STEPS):
    rainfall = torch.randn(24, 14)
    loss = nn.functional.mse_loss(model(rainfall), rainfall @ catchment)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    averager.average_parameters(model.parameters())
print(f"rank {rank}: last loss {loss.item():.4f}")
dist.barrier()
dist.destroy_process_group()
