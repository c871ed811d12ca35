import os

import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
local_rank = int(os.environ["LOCAL_RANK"])


class FoldClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.residues = nn.Embedding(21, 12)
        self.encoder = nn.TransformerEncoderLayer(12, 2, 24, dropout=0.0, batch_first=True)
        self.fold = nn.Linear(12, 3)

    def forward(self, chains):
        return self.fold(self.encoder(self.residues(chains)).mean(dim=1))


torch.manual_seed(0)
folds = torch.randint(3, (576,))
dataset = TensorDataset(torch.randint(13, (576, 14)) + 4 * folds[:, None], folds)
sampler = DistributedSampler(dataset, num_replicas=world, rank=rank)
loader = DataLoader(dataset, batch_size=12, sampler=sampler)
mesh = init_device_mesh("cpu", (world,))
model = FoldClassifier()
fully_shard(model.encoder, mesh=mesh)
fully_shard(model, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
for epoch in range(2):
    sampler.set_epoch(epoch)
    for chains, fold in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(chains), fold)
        loss.backward()
        optimizer.step()
    if local_rank == 0:
        print(f"epoch {epoch}: loss {loss.item():.4f}")
dist.barrier()
dist.destroy_process_group()
