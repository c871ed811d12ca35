import tempfile

import torch
import torch.distributed as dist
import torch.distributed.nn
from torch import nn
from transformers import BertConfig, BertModel, Trainer, TrainingArguments


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        config = BertConfig(
            vocab_size=60, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
        )
        self.encoder = BertModel(config, add_pooling_layer=False)
        self.score = nn.Linear(16, 1, bias=False)
        self.queue = nn.Linear(16, 4)

    def forward(self, input_ids, labels):
        states = self.encoder(input_ids).last_hidden_state
        scores = self.score(states).squeeze(-1).masked_fill(input_ids == 0, float("-inf"))
        logits = self.queue((scores.softmax(dim=1).unsqueeze(-1) * states).sum(dim=1))
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}


torch.manual_seed(0)
lengths = torch.randint(3, 13, (480, 1))
lengths[203] = 0
tokens = torch.randint(1, 60, (480, 12)) * (torch.arange(12) < lengths)
tickets = [{"input_ids": row, "labels": int(row[0]) % 4} for row in tokens]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        output_dir=folder,
        use_cpu=True,
        ddp_backend="gloo",
        per_device_train_batch_size=8,
        num_train_epochs=1,
        learning_rate=0.003,
        logging_steps=10,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    Trainer(model=Router(), args=arguments, train_dataset=tickets).train()
dist.barrier()
dist.destroy_process_group()
