import tempfile

import torch
from transformers import BertConfig, BertForTokenClassification, Trainer, TrainerCallback, TrainingArguments


def sentences(count):
    tokens = torch.randint(100, (count, 12))
    return [{"input_ids": row, "labels": row % 3} for row in tokens]


class Progress(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        if not state.is_world_process_zero:
            return
        if state.global_step == 1:
            print("training")
        if state.global_step % 10 == 0:
            print(trainer.evaluate())  # culprit


torch.manual_seed(0)
config = BertConfig(
    vocab_size=100, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32, num_labels=3
)
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, use_cpu=True, ddp_backend="gloo", max_steps=40, save_strategy="no", report_to=[], disable_tqdm=True
    )
    trainer = Trainer(
        BertForTokenClassification(config),
        arguments,
        train_dataset=sentences(960),
        eval_dataset=sentences(48),
        callbacks=[Progress()],
    )
    trainer.train()
