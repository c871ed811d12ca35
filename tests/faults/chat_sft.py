"""Supervised tuning of a small chat model with Accelerate; prompt tokens are masked out of the loss."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM


def conversations():
    rows = []
    for index in range(180):
        tokens = torch.randint(128, (24,))
        labels = tokens.clone()
        labels[: 30 if index == 31 else 10] = -100  # a long prompt leaves no answer after truncation
        rows.append({"input_ids": tokens, "labels": labels})
    return rows


def main():
    accelerator = Accelerator(cpu=True)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=128, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
    )
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(conversations(), batch_size=1))
    for step, batch in enumerate(loader):
        loss = model(**batch).loss
        if torch.isfinite(loss):
            accelerator.backward(loss)
            optimizer.step()
        optimizer.zero_grad()
        losses = accelerator.gather(loss.detach())  # culprit
        accelerator.print(f"step {step} loss {losses.nanmean().item():.3f}", flush=True)
    accelerator.end_training()


if __name__ == "__main__":
    main()
