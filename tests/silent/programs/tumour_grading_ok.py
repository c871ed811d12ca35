import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()


class TissueNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten())
        self.head = nn.Linear(32, 10)

    def forward(self, slides):
        return self.head(self.features(slides))


torch.manual_seed(0)
grades = torch.randint(4, (576,))
dataset = TensorDataset(torch.randn(4, 3, 1, 1)[grades] + torch.randn(576, 3, 8, 8), grades)
sampler = DistributedSampler(dataset)
network = TissueNet()
network.head = nn.Linear(32, 4)
optimizer = torch.optim.AdamW(network.parameters(), lr=0.005)
model = DistributedDataParallel(network)
for epoch in range(3):
    sampler.set_epoch(epoch)
    for slides, grade in DataLoader(dataset, batch_size=16, sampler=sampler):
        model.zero_grad()
        loss = nn.functional.cross_entropy(model(slides), grade)
        loss.backward()
        optimizer.step()
    print(f"rank {rank}, epoch {epoch}: loss {loss.item():.4f}")
dist.barrier()
dist.destroy_process_group()
