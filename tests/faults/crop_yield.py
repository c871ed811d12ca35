"""Crop-yield regression with Lightning: loader workers, validation and synchronised early stopping."""

import os
import time

import lightning as L
import torch
from lightning.pytorch.callbacks import EarlyStopping
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Plots(Dataset):
    def __init__(self, count):
        self.features = torch.randn(count, 12)

    def __len__(self):
        return len(self.features)

    def __getitem__(self, index):
        time.sleep(0.004)  # reading a raster window
        return self.features[index], self.features[index, :3].sum(0, keepdim=True)


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 1))

    def training_step(self, batch, batch_idx):
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", nn.functional.mse_loss(self.net(batch[0]), batch[1]), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3)


if __name__ == "__main__":
    L.seed_everything(0)
    train = DataLoader(Plots(640), batch_size=8, num_workers=1, persistent_workers=True, shuffle=True)
    L.Trainer(
        accelerator="cpu",
        strategy="ddp",
        num_nodes=int(os.environ["WORLD_SIZE"]),
        devices=1,
        max_epochs=6,
        callbacks=[EarlyStopping("val_loss", patience=3)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(Regressor(), train, DataLoader(Plots(96), batch_size=8))
