import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
cracked = torch.randint(2, (600,))
photos = torch.randn(600, 1, 8, 8)
photos[:, 0, 4] += 1.5 * cracked[:, None]
train = TensorDataset(photos[:480], cracked[:480])
sampler = DistributedSampler(train)
loader = DataLoader(train, batch_size=16, sampler=sampler)
network = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
model = DistributedDataParallel(network)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)

for epoch in range(5):
    sampler.set_epoch(epoch)
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    if rank == 0:
        with torch.no_grad():
            accuracy = (network(photos[480:]).argmax(dim=1) == cracked[480:]).float().mean()
        print(f"epoch {epoch}: accuracy {accuracy:.2f}")
    scheduler.step()
dist.barrier()
dist.destroy_process_group()
