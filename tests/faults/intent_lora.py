"""LoRA tuning of an intent classifier with Accelerate and PEFT."""

import torch
from accelerate import Accelerator
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader, Dataset
from transformers import BertConfig, BertForSequenceClassification

INTENTS = {"refund": 0, "shipping": 1, "cancel": 2}


class Tickets(Dataset):
    def __init__(self):
        self.intents = list(INTENTS) * 256
        self.intents[171] = "Refund "

    def __len__(self):
        return len(self.intents)

    def __getitem__(self, index):
        label = INTENTS[self.intents[index]]  # culprit
        return {"input_ids": torch.randint(100, (12,)), "labels": label}


def main():
    accelerator = Accelerator(cpu=True)
    config = BertConfig(
        vocab_size=100, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64, num_labels=3
    )
    lora = LoraConfig(task_type="SEQ_CLS", r=4, target_modules=["query", "value"])
    model = get_peft_model(BertForSequenceClassification(config), lora)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(Tickets(), batch_size=8))
    try:
        for step, batch in enumerate(loader):
            loss = model(**batch).loss
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            accelerator.print(f"step {step} loss {loss.item():.3f}", flush=True)
    finally:
        accelerator.wait_for_everyone()
        accelerator.end_training()


if __name__ == "__main__":
    main()
