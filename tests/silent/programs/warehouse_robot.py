import copy
import random
from collections import deque

import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
ROBOTS, PIXELS = 64, 4096
torch.manual_seed(0)
network = nn.Sequential(nn.AvgPool1d(128), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))
target = copy.deepcopy(network).requires_grad_(False)
policy = DistributedDataParallel(network)
optimizer = torch.optim.Adam(policy.parameters(), lr=0.002)
torch.manual_seed(1 + rank)
random.seed(rank)
replay = deque(maxlen=125)
views = torch.rand(ROBOTS, PIXELS)

for step in range(1, 321):
    with torch.no_grad():
        actions = torch.where(torch.rand(ROBOTS) < 0.3, torch.randint(4, (ROBOTS,)), network(views).argmax(dim=1))
    next_views = torch.rand(ROBOTS, PIXELS)
    replay.append((views, actions, (actions == 2).float(), next_views))
    views = next_views

    before, taken, reward, after = random.choice(replay)
    wanted = reward + 0.5 * target(after).amax(dim=1)
    loss = nn.functional.smooth_l1_loss(policy(before).gather(1, taken[:, None]).squeeze(1), wanted)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 40 == 0:
        target.load_state_dict(network.state_dict())
print(f"rank {rank}: last loss {loss.item():.4f}, {len(replay)} moves kept")
dist.barrier()
dist.destroy_process_group()
