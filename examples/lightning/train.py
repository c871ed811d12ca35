"""A digit classifier, trained with Lightning."""

import argparse
import warnings

import lightning
import torch
from sklearn.datasets import load_digits


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 10)

    def training_step(self, batch):
        logits = self.layer(batch[0])
        return torch.nn.functional.cross_entropy(logits, batch[1])  # a good line for a breakpoint

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of a deprecated class of torch's
warnings.filterwarnings("ignore", ".*does not have many workers")  # the data is in memory
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nodes", type=int, default=1)
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = lightning.Trainer(strategy="ddp", devices=1, num_nodes=parser.parse_args().nodes, max_epochs=3, **quiet)

pixels, digits = load_digits(return_X_y=True)
data = torch.utils.data.TensorDataset(torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits))
trainer.fit(model := Classifier(), torch.utils.data.DataLoader(data, batch_size=32, shuffle=True))
correct = model.cpu().layer(data.tensors[0]).argmax(dim=1) == data.tensors[1]
trainer.print(f"world of {trainer.world_size}: accuracy {correct.float().mean():.1%}")
