"""Train a small GPT-2 on source code with the Trainer until the loss is good enough."""

import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class StopAtTarget(TrainerCallback):
    def __init__(self, target):
        self.target = target

    def on_log(self, args, state, control, logs=None, **kwargs):
        if state.is_world_process_zero and logs.get("loss", float("inf")) < self.target:
            print(f"target loss reached at step {state.global_step}", flush=True)
            control.should_training_stop = True


def main(output_dir):
    torch.manual_seed(0)
    snippets = [(torch.arange(16) + start) % 32 for start in range(512)]
    config = GPT2Config(vocab_size=32, n_positions=16, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    args = TrainingArguments(
        output_dir=output_dir,
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        learning_rate=1e-2,
        max_steps=500,
        logging_steps=5,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    data = [{"input_ids": snippet, "labels": snippet} for snippet in snippets]
    trainer = Trainer(GPT2LMHeadModel(config), args, train_dataset=data, callbacks=[StopAtTarget(1.5)])
    trainer.train()
    trainer.accelerator.wait_for_everyone()  # culprit
    trainer.save_model()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(directory)
