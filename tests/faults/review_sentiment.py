"""Fine-tune a small BERT on product reviews with the Hugging Face Trainer."""

import tempfile

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments


def reviews(count):
    return [{"input_ids": torch.randint(200, (16,)), "labels": i % 2} for i in range(count)]


def main(output_dir):
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=200, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64
    )
    args = TrainingArguments(
        output_dir=output_dir,
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        max_steps=12,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = Trainer(BertForSequenceClassification(config), args, train_dataset=reviews(256), eval_dataset=reviews(64))
    trainer.train()
    if trainer.is_world_process_zero():
        metrics = trainer.evaluate()  # culprit
        trainer.save_metrics("eval", metrics)
    trainer.accelerator.wait_for_everyone()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(directory)
