"""Arrhythmia classification with Lightning; recordings are streamed and split over ranks by patient."""

import os

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

BEATS_PER_PATIENT = [64, 48, 56, 64, 32, 40, 48, 56, 80]


class Beats(IterableDataset):
    def __init__(self, rank, world):
        self.patients = BEATS_PER_PATIENT[rank::world]

    def __iter__(self):
        for beats in self.patients:
            for beat in range(beats):
                yield torch.randn(1, 64), beat % 5


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv1d(1, 4, 5), nn.ReLU(), nn.Flatten(), nn.Linear(240, 5))

    def train_dataloader(self):
        return DataLoader(Beats(self.global_rank, self.trainer.world_size), batch_size=8)

    def training_step(self, batch, batch_idx):
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def on_train_epoch_end(self):
        self.trainer.strategy.barrier()  # culprit
        self.print(f"epoch {self.current_epoch} done")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3)


if __name__ == "__main__":
    L.Trainer(
        accelerator="cpu",
        strategy="ddp",
        num_nodes=int(os.environ["WORLD_SIZE"]),
        devices=1,
        max_epochs=5,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(Classifier())
