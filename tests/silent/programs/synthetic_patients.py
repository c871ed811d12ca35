import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
mixing = torch.randn(4, 8) / 2
generator = DistributedDataParallel(nn.Sequential(nn.Linear(4, 24), nn.ReLU(), nn.Linear(24, 8)))
critic = DistributedDataParallel(nn.Sequential(nn.Linear(8, 24), nn.LeakyReLU(0.2), nn.Linear(24, 1)))
generator_optimizer = torch.optim.Adam(generator.parameters(), lr=0.002, betas=(0.5, 0.999))
critic_optimizer = torch.optim.Adam(critic.parameters(), lr=0.002, betas=(0.5, 0.999))
torch.manual_seed(1 + rank)

for _ in range(30):
    for _ in range(2):
        real = torch.randn(32, 4) @ mixing + 1
        with torch.no_grad():
            fake = generator(torch.randn(32, 4))
        real_score, fake_score = critic(torch.cat([real, fake])).chunk(2)
        critic_loss = (nn.functional.softplus(-real_score) + nn.functional.softplus(fake_score)).mean()
        critic_optimizer.zero_grad()
        critic_loss.backward()
        critic_optimizer.step()
    generator_loss = nn.functional.softplus(-critic(generator(torch.randn(32, 4)))).mean()
    generator_optimizer.zero_grad()
    generator_loss.backward()
    generator_optimizer.step()
print(f"rank {rank}: critic {critic_loss.item():.3f}, generator {generator_loss.item():.3f}")
dist.barrier()
dist.destroy_process_group()
