import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


class Captioner(nn.Module):
    def __init__(self):
        super().__init__()
        self.vision = nn.Linear(24, 24)
        self.text = nn.Linear(24, 24)
        self.head = nn.Linear(24, 6)

    def forward(self, words, image):
        if image is not None:
            words = words + self.vision(image)
        return self.head(self.text(words).relu())


def posts(rank):
    for number in range(rank, 120, 3):
        image = None if number == 37 else torch.randn(8, 24)
        yield torch.randn(8, 24), image, torch.randint(6, (8,))


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
model = Captioner()
for part in (model.vision, model.text, model):
    fully_shard(part, mesh=mesh)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
torch.manual_seed(1 + rank)

if rank == 0:
    print("training")
for words, image, labels in posts(rank):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(words, image), labels)
    loss.backward()  # culprit
    optimizer.step()
dist.barrier()
dist.destroy_process_group()
