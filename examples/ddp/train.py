"""Data-parallel training of a digit classifier with DistributedDataParallel on gloo."""

import argparse

import torch
import torch.distributed as dist
import torch.distributed.nn  # DDP imports it too late: it would keep the group alive, and gloo may then abort at exit
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

TEST_SAMPLES = 360


def split_digits():
    digits = load_digits()
    order = torch.randperm(len(digits.target), generator=torch.Generator().manual_seed(0))
    images = torch.tensor(digits.data, dtype=torch.float32)[order] / 16
    labels = torch.tensor(digits.target)[order]
    return TensorDataset(images[TEST_SAMPLES:], labels[TEST_SAMPLES:]), (images[:TEST_SAMPLES], labels[:TEST_SAMPLES])


def train(epochs):
    training_set, (test_images, test_labels) = split_digits()
    sampler = DistributedSampler(training_set)
    loader = DataLoader(training_set, batch_size=16, sampler=sampler)
    model = DistributedDataParallel(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    for epoch in range(1, epochs + 1):
        sampler.set_epoch(epoch)
        total_loss = torch.zeros(())
        for batch, targets in loader:
            loss = nn.functional.cross_entropy(model(batch), targets)
            optimizer.zero_grad()
            loss.backward()  # a good line for a breakpoint
            optimizer.step()
            total_loss += loss.detach()
        dist.all_reduce(total_loss)
        if dist.get_rank() == 0:
            with torch.no_grad():
                accuracy = (model.module(test_images).argmax(dim=1) == test_labels).float().mean().item()
            mean_loss = total_loss.item() / len(loader) / dist.get_world_size()
            print(f"epoch {epoch}: loss {mean_loss:.3f}, test accuracy {accuracy:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    train(options.epochs)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
