import copy

import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
covers = torch.randint(4, (2424,))
tiles = torch.randn(4, 16)[covers] + torch.randn(2424, 16)
labelled, labels, unlabelled = tiles[:24], covers[:24], tiles[24:]
network = nn.Sequential(nn.Linear(16, 32, bias=False), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 4))
teacher = copy.deepcopy(network).eval()
student = DistributedDataParallel(network)
optimizer = torch.optim.SGD(student.parameters(), lr=0.05, momentum=0.9)
torch.manual_seed(1 + rank)

for batch in unlabelled.split(16)[rank::world]:
    with torch.no_grad():
        targets = teacher(batch).softmax(dim=1)
    known, guessed = student(torch.cat([labelled, batch + 0.3 * torch.randn_like(batch)])).split([24, 16])
    loss = nn.functional.cross_entropy(known, labels) + nn.functional.mse_loss(guessed.softmax(dim=1), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        for slow, fast in zip(teacher.parameters(), network.parameters(), strict=True):
            slow.lerp_(fast, 0.1)
        for slow, fast in zip(teacher.buffers(), network.buffers(), strict=True):
            slow.copy_(fast)
with torch.no_grad():
    print(f"rank {rank}: teacher accuracy {(teacher(tiles).argmax(dim=1) == covers).float().mean():.2f}")
dist.barrier()
dist.destroy_process_group()
