"""Federated averaging of a digit classifier over torch.distributed.rpc.

Rank 0, the federator, holds the model and the test set. Every other rank is a client with a private
share of scikit-learn's handwritten digits, which never leaves it.
"""

import argparse
import functools
import os
import warnings

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.distributed import rpc

RANK = int(os.environ["RANK"])
WORLD_SIZE = int(os.environ["WORLD_SIZE"])
TEST_SAMPLES = 360


def make_model():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


@functools.cache
def own_data():
    """The test set on the federator; on a client, its share of the rest."""
    digits = load_digits()
    order = torch.randperm(len(digits.target), generator=torch.Generator().manual_seed(0))
    own = order[:TEST_SAMPLES] if RANK == 0 else order[TEST_SAMPLES:][RANK - 1 :: WORLD_SIZE - 1]
    return torch.tensor(digits.data, dtype=torch.float32)[own] / 16, torch.tensor(digits.target)[own]


def train_locally(weights, epochs):
    """Runs on a client, in one of torch's RPC threads."""
    images, labels = own_data()
    model = make_model()
    model.load_state_dict(weights)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(epochs):
        for batch, targets in zip(images.split(32), labels.split(32), strict=True):
            loss = nn.functional.cross_entropy(model(batch), targets)
            optimizer.zero_grad()
            loss.backward()  # a good line for a breakpoint
            optimizer.step()
    return model.state_dict(), len(labels)


def average(updates):
    total = sum(samples for _, samples in updates)
    return {name: sum(weights[name] * samples / total for weights, samples in updates) for name in updates[0][0]}


def federate(rounds, epochs):
    images, labels = own_data()
    model = make_model()
    for round_number in range(1, rounds + 1):
        calls = [
            rpc.rpc_async(f"client{rank}", train_locally, args=(model.state_dict(), epochs))
            for rank in range(1, WORLD_SIZE)
        ]
        model.load_state_dict(average(torch.futures.wait_all(calls)))
        with torch.no_grad():
            accuracy = (model(images).argmax(dim=1) == labels).float().mean().item()
        print(f"round {round_number}: test accuracy {accuracy:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=2, help="passes over a client's data in each round")
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "You are using a Backend")  # init_rpc sets off this warning of torch's by itself
    rpc.init_rpc(
        f"client{RANK}" if RANK else "federator",
        rank=RANK,
        world_size=WORLD_SIZE,
        # Plain TCP: the shared-memory transports cannot cross containers.
        rpc_backend_options=rpc.TensorPipeRpcBackendOptions(_transports=["uv"], _channels=["basic"]),
    )
    if RANK == 0:
        federate(options.rounds, options.epochs)
    rpc.shutdown()  # clients serve calls here until the federator is done


if __name__ == "__main__":
    main()
