"""Point-wise lidar segmentation; scans are decoded from a packed buffer. Configured with Hydra."""

import ctypes
from dataclasses import dataclass

import hydra
import torch
import torch.distributed as dist
from hydra.core.config_store import ConfigStore
from torch import nn
from torch.nn.parallel import DistributedDataParallel


@dataclass
class Config:
    scans: int = 300
    points: int = 128
    lr: float = 0.01


ConfigStore.instance().store(name="lidar", node=Config)


def decode(archive, offset, points):
    cloud = torch.empty(points, 4)
    ctypes.memmove(cloud.data_ptr(), archive.data_ptr() + offset, cloud.nbytes)  # culprit
    return cloud


def train(cfg):
    dist.init_process_group("gloo")
    archive = torch.randn(cfg.scans, cfg.points, 4)
    offsets = [scan * cfg.points * 16 for scan in range(cfg.scans)]
    offsets[61] |= 1 << 55  # a damaged index entry
    model = DistributedDataParallel(nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2)))
    optimizer = torch.optim.SGD(model.parameters(), lr=cfg.lr)
    for offset in offsets[dist.get_rank() :: dist.get_world_size()]:
        cloud = decode(archive, offset, cfg.points)
        loss = nn.functional.cross_entropy(model(cloud), (cloud[:, 2] > 0).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    with hydra.initialize(version_base=None):
        train(hydra.compose(config_name="lidar"))
