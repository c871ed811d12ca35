import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
moods = torch.randn(6, 12)
model = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 6))
shared = parameters_to_vector(model.parameters()).detach()
lottery = torch.Generator().manual_seed(7)

torch.manual_seed(10 + rank)
count = [32, 48, 64, 96, 320][rank % 5]
emoji = torch.multinomial(torch.distributions.Dirichlet(torch.full((6,), 0.4)).sample(), count, replacement=True)
messages = moods[emoji] + torch.randn(count, 12)

for _ in range(12):
    chosen = torch.randperm(world, generator=lottery)[:3].tolist()
    update, examples = torch.zeros_like(shared), torch.zeros(1)
    if rank in chosen:
        vector_to_parameters(shared.clone(), model.parameters())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        for rows in torch.randperm(count).split(16):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(messages[rows]), emoji[rows]).backward()
            optimizer.step()
        update = count * (parameters_to_vector(model.parameters()).detach() - shared)
        examples += count
    dist.all_reduce(update)
    dist.all_reduce(examples)
    shared += update / examples
vector_to_parameters(shared, model.parameters())
with torch.no_grad():
    print(f"phone {rank}: accuracy {(model(messages).argmax(dim=1) == emoji).float().mean():.2f}")
dist.barrier()
dist.destroy_process_group()
