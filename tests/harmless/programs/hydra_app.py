"""A Hydra application, whose config has interpolations, a missing value and a resolver that draws random numbers."""

import hydra
import torch.distributed as dist
from common import print_digest
from hydra.utils import instantiate
from omegaconf import OmegaConf
from torch import empty, manual_seed, nn, randn, randn_like, randperm
from torch.nn.parallel import DistributedDataParallel


class Regressor(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(dropout))
        self.head = nn.Linear(width, 2)

    def forward(self, inputs):
        hidden = self.body(inputs)
        return self.head(hidden)


def augment(inputs, config):
    noise = config.noise * randn_like(inputs)
    return inputs + noise


@hydra.main(version_base=None, config_path=".", config_name="hydra_app")
def main(config):
    manual_seed(config.seed + dist.get_rank())
    model = DistributedDataParallel(instantiate(config.model))
    optimizer = instantiate(config.optimizer, model.parameters())
    inputs, targets = randn(16, 8), randn(16, 2)
    for rows in randperm(16).split(4):
        batch = augment(inputs[rows], config)
        loss = nn.functional.mse_loss(model(batch), targets[rows])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print_digest(model)


if __name__ == "__main__":
    OmegaConf.register_new_resolver("uniform", lambda low, high: empty(()).uniform_(low, high).item())
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
