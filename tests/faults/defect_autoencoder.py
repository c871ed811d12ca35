"""An autoencoder for surface-defect detection, with Lightning and a hand-written best-model callback."""

import os
import tempfile

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader


class Autoencoder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, 64))

    def training_step(self, patches, batch_idx):
        loss = nn.functional.mse_loss(self.net(patches), patches)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3)


class KeepBest(L.Callback):
    def __init__(self, directory):
        self.path, self.best = os.path.join(directory, "best.ckpt"), float("inf")

    def on_train_epoch_end(self, trainer, module):
        loss = trainer.callback_metrics["loss"].item()
        if trainer.is_global_zero and loss < self.best:
            self.best = loss
            trainer.save_checkpoint(self.path)  # culprit


if __name__ == "__main__":
    L.seed_everything(0)
    with tempfile.TemporaryDirectory() as directory:
        L.Trainer(
            accelerator="cpu",
            strategy="ddp",
            num_nodes=int(os.environ["WORLD_SIZE"]),
            devices=1,
            max_epochs=10,
            callbacks=[KeepBest(directory)],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
        ).fit(Autoencoder(), DataLoader(torch.randn(384, 64), batch_size=16))
