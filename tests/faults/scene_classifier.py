import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


@torch.no_grad()
def accuracy(model, images, labels):
    model.eval()
    guesses = model(images).argmax(1)  # culprit
    model.train()
    return (guesses == labels).float().mean().item()


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 5))
model = DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
images, labels = torch.randn(200, 3, 8, 8), torch.randint(5, (200,))

if rank == 0:
    print("training")
for epoch in range(3):
    for batch, targets in zip(images[:160].split(16), labels[:160].split(16), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), targets).backward()
        optimizer.step()
    if rank == 0:
        print(f"epoch {epoch}: accuracy {accuracy(model, images[160:], labels[160:]):.2f}")
    dist.barrier()
dist.destroy_process_group()
