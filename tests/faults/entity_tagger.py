"""Named-entity tagging with the Trainer: gradient accumulation, evaluation and checkpoints."""

import tempfile
import time

import torch
from transformers import BertConfig, BertForTokenClassification, Trainer, TrainingArguments, default_data_collator


def sentences(count):
    return [{"input_ids": tokens, "labels": tokens % 5} for tokens in torch.randint(100, (count, 16))]


def collate(rows):
    time.sleep(0.02)  # tokenising
    return default_data_collator(rows)


def main(output_dir):
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=100, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64, num_labels=5
    )
    args = TrainingArguments(
        output_dir=output_dir,
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        max_steps=140,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        logging_steps=35,
        save_steps=70,
        save_on_each_node=True,
        report_to="none",
        disable_tqdm=True,
    )
    model = BertForTokenClassification(config)
    trainer = Trainer(model, args, data_collator=collate, train_dataset=sentences(500), eval_dataset=sentences(75))
    trainer.train()
    trainer.save_model()
    trainer.accelerator.end_training()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(directory)
