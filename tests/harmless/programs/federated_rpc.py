"""A federator that trains its client through RPC. The client's main thread only waits."""

import os

from common import print_digest
from torch import manual_seed, nn, randint, randn, randperm
from torch.distributed import rpc
from torch.optim import SGD


def clip(gradient):
    return gradient.clamp(-0.5, 0.5)


class Client:
    def __init__(self):
        self.inputs, self.labels = randn(16, 8), randint(3, (16,))
        self.optimizer = SGD(MODEL.parameters(), lr=0.1, momentum=0.9)
        MODEL[0].weight.register_hook(clip)

    def train(self, weights):
        MODEL.load_state_dict(weights)
        rows = randperm(16)[:8]
        loss = nn.functional.cross_entropy(MODEL(self.inputs[rows]), self.labels[rows])
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return MODEL.state_dict()


def main():
    client = rpc.remote("rank1", Client)
    for _ in range(4):
        weights = MODEL.state_dict()
        future = client.rpc_async().train(weights)
        update = future.wait()
        MODEL.load_state_dict({name: (weights[name] + update[name]) / 2 for name in weights})


if __name__ == "__main__":
    RANK = int(os.environ["RANK"])
    manual_seed(RANK)
    MODEL = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3))
    rpc.init_rpc(f"rank{RANK}", rank=RANK, world_size=2)
    if RANK == 0:
        main()
    rpc.shutdown()
    print_digest(MODEL)
