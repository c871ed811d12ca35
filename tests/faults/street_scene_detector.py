"""Scene classification with a box-regression head, trained with DDP."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten())
        self.scene_head = nn.Linear(32, 5)
        self.box_head = nn.Linear(32, 4)

    def forward(self, images, scenes, boxes):
        features = self.backbone(images)
        loss = nn.functional.cross_entropy(self.scene_head(features), scenes)
        if len(boxes):
            loss = loss + nn.functional.smooth_l1_loss(self.box_head(features), boxes)
        return loss


def shard(rank, world):
    for index in range(rank, 600, world):
        annotated = 0 if index == 47 else 8
        yield torch.randn(8, 3, 16, 16), torch.randint(5, (8,)), torch.rand(annotated, 4)


def main():
    dist.init_process_group("gloo")
    model = DistributedDataParallel(Detector())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for step, (images, scenes, boxes) in enumerate(shard(dist.get_rank(), dist.get_world_size())):
        loss = model(images, scenes, boxes)  # culprit
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 5 == 0:
            print(f"step {step} loss {loss.item():.3f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
