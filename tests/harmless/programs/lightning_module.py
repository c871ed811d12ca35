"""Lightning on two nodes. Some of its Trainer's properties, such as log_dir, are collectives."""

import torch.distributed as dist
from common import print_digest
from lightning import Callback, LightningModule, Trainer, seed_everything
from torch import nn, randint, randn, randn_like
from torch.optim import Adam
from torch.utils.data import DataLoader, TensorDataset


class Classifier(LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2))
        self.head = nn.Linear(16, 3)

    def training_step(self, batch):
        inputs, labels = batch
        logits = self.head(self.body(inputs))
        loss = nn.functional.cross_entropy(logits, labels)
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        return loss

    def on_after_backward(self):
        gradient = self.head.weight.grad
        gradient.add_(randn_like(gradient), alpha=0.01)

    def configure_optimizers(self):
        return Adam(self.parameters(), lr=0.01)


class DecayByLoss(Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        loss = trainer.callback_metrics["loss"].item()
        trainer.optimizers[0].param_groups[0]["lr"] = 0.01 * min(loss, 2)


def main():
    seed_everything(0, verbose=False)
    data = TensorDataset(randn(16, 8), randint(3, (16,)))
    model = Classifier()
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = Trainer(accelerator="cpu", strategy="ddp", num_nodes=2, max_epochs=2, callbacks=[DecayByLoss()], **quiet)
    trainer.fit(model, DataLoader(data, batch_size=4, shuffle=True))
    print_digest(model)


if __name__ == "__main__":
    main()
    dist.destroy_process_group()
