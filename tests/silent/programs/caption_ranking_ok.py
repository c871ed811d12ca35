import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Linear(24, 32), nn.ReLU(), nn.Linear(32, 12))
        self.text = nn.Sequential(nn.Linear(18, 32), nn.ReLU(), nn.Linear(32, 12))

    def forward(self, images, captions):
        return nn.functional.normalize(self.image(images)) @ nn.functional.normalize(self.text(captions)).T


class ContrastiveLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, similarity):
        logits, matches = similarity * self.log_scale.exp(), torch.arange(len(similarity))
        return (nn.functional.cross_entropy(logits, matches) + nn.functional.cross_entropy(logits.T, matches)) / 2


torch.manual_seed(0)
images = torch.randn(2400, 24)
captions = images @ torch.randn(24, 18) / 5 + 0.1 * torch.randn(2400, 18)
model = DistributedDataParallel(TwoTowers())
criterion = DistributedDataParallel(ContrastiveLoss())
optimizer = torch.optim.SGD([*model.parameters(), *criterion.parameters()], lr=0.03, momentum=0.9)
for rows in torch.randperm(2400).split(16)[rank::world]:
    optimizer.zero_grad()
    loss = criterion(model(images[rows], captions[rows]))
    loss.backward()
    optimizer.step()
print(f"rank {rank}: last loss {loss.item():.4f}")
dist.barrier()
dist.destroy_process_group()
