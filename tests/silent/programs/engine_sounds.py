import os
import tempfile

import lightning
import torch
import torch.distributed.nn
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.encoder = nn.Sequential(nn.Linear(24, 16), nn.Tanh(), nn.Linear(16, 4))
        self.decoder = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 24))

    def training_step(self, batch):
        (spectra,) = batch
        encoder_optimizer, decoder_optimizer = self.optimizers()
        encoder_optimizer.zero_grad()
        loss = nn.functional.mse_loss(self.decoder(self.encoder(spectra)), spectra)
        self.manual_backward(loss)
        encoder_optimizer.step()
        decoder_optimizer.step()
        self.log("loss", loss)

    def configure_optimizers(self):
        return torch.optim.Adam(self.encoder.parameters(), 0.003), torch.optim.Adam(self.decoder.parameters(), 0.001)


os.environ.setdefault("NODE_RANK", os.environ["RANK"])
lightning.seed_everything(0)
sounds = TensorDataset(torch.randn(512, 4) @ torch.randn(4, 24) / 2 + 0.1 * torch.randn(512, 24))
with tempfile.TemporaryDirectory() as folder:
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy="ddp",
        devices=1,
        num_nodes=int(os.environ["WORLD_SIZE"]),
        max_epochs=3,
        default_root_dir=folder,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Autoencoder(), DataLoader(sounds, batch_size=16, shuffle=True))
torch.distributed.barrier()
