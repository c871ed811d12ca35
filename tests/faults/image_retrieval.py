"""Contrastive image embeddings with DDP; rank 0 measures recall on the whole gallery between epochs."""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


@torch.no_grad()
def recall(encoder):
    hits = 0.0
    for _ in range(150):
        time.sleep(0.1)  # reading a gallery shard
        gallery = torch.randn(64, 48)
        scores = encoder(gallery + 0.1 * torch.randn_like(gallery)) @ encoder(gallery).T
        hits += (scores.argmax(1) == torch.arange(64)).float().mean().item()
    return hits / 150


def main():
    dist.init_process_group("gloo")
    model = DistributedDataParallel(nn.Sequential(nn.Linear(48, 64), nn.ReLU(), nn.Linear(64, 16)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for epoch in range(2):
        for _ in range(40):
            images = torch.randn(32, 48)
            first, second = model(torch.cat([images, images + 0.1 * torch.randn_like(images)])).chunk(2)
            loss = nn.functional.cross_entropy(first @ second.T, torch.arange(32))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0 and epoch == 0:
            print(f"recall@1 {recall(model.module):.3f}", flush=True)
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
