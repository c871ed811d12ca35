"""Two pipeline stages on a 1F1B schedule. Each rank runs lines that the other never reaches."""

import torch.distributed as dist
from common import print_digest
from torch import device, manual_seed, nn, randint, randn, randperm
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.optim import Adam


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 16)
        self.norm = nn.BatchNorm1d(16)

    def forward(self, inputs):
        hidden = self.norm(self.layer(inputs))
        return nn.functional.dropout(hidden.relu(), 0.2)


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 3)

    def forward(self, hidden):
        hidden = nn.functional.dropout(hidden, 0.1)
        return self.layer(hidden)


def smoothed_loss(logits, labels):
    return nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)


def main():
    manual_seed(0)
    rank = dist.get_rank()
    inputs, labels = randn(32, 8), randint(3, (32,))
    order = randperm(32)
    model = Encoder() if rank == 0 else Head()
    stage = PipelineStage(model, rank, 2, device("cpu"))
    schedule = Schedule1F1B(stage, n_microbatches=2, loss_fn=smoothed_loss)
    optimizer = Adam(model.parameters(), lr=0.01)
    for rows in order.split(8):
        losses = []
        if stage.is_first:
            schedule.step(inputs[rows])
        else:
            schedule.step(target=labels[rows], losses=losses)
        optimizer.step()
        optimizer.zero_grad()
    print_digest(model)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
