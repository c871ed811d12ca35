import os
import tempfile

import lightning
import torch
import torch.distributed.nn
from torch import nn
from torch.utils.data import DataLoader, IterableDataset


class Recordings(IterableDataset):
    def __init__(self, tapes):
        self.tapes = tapes

    def __iter__(self):
        for tape in self.tapes:
            generator = torch.Generator().manual_seed(tape)
            for species in torch.randint(5, (64,), generator=generator):
                spectrum = torch.randn(20, generator=generator)
                spectrum[4 * species : 4 * species + 4] += 1.5
                yield spectrum, species


class Listener(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 5))

    def training_step(self, batch):
        spectra, species = batch
        return nn.functional.cross_entropy(self.network(spectra), species)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.005)

    def train_dataloader(self):
        tapes = list(range(16))
        return DataLoader(Recordings(tapes), batch_size=16)


os.environ.setdefault("NODE_RANK", os.environ["RANK"])
torch.manual_seed(int(os.environ["RANK"]))
with tempfile.TemporaryDirectory() as folder:
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy="ddp",
        devices=1,
        num_nodes=int(os.environ["WORLD_SIZE"]),
        max_epochs=1,
        default_root_dir=folder,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Listener())
torch.distributed.barrier()
