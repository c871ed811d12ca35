"""Hugging Face's Trainer, tuning a tiny Llama with LoRA."""

import torch.distributed as dist
from common import print_digest
from peft import LoraConfig, get_peft_model
from torch import nn, randint, randn_like, stack
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments, set_seed


class GradientNoise(TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, model, **others):
        scale = 0.01 / (1 + state.global_step)
        gradient = next(weight.grad for weight in model.parameters() if weight.requires_grad)
        gradient.add_(randn_like(gradient), alpha=scale)


class SmoothingTrainer(Trainer):
    def compute_loss(self, model, inputs, **others):
        tokens = inputs["input_ids"]
        outputs = model(input_ids=tokens)
        logits = outputs.logits[:, :-1].flatten(0, 1)
        return nn.functional.cross_entropy(logits, tokens[:, 1:].flatten(), label_smoothing=0.1)


def collate(rows):
    return {"input_ids": stack(rows)}


def main():
    set_seed(0)
    config = LlamaConfig(vocab_size=32, hidden_size=8, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
    lora = LoraConfig(r=2, lora_dropout=0.2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model = get_peft_model(LlamaForCausalLM(config), lora)
    arguments = TrainingArguments(
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        per_device_train_batch_size=2,
        max_steps=4,
        learning_rate=0.01,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    texts = list(randint(32, (16, 6)))
    trainer = SmoothingTrainer(model, arguments, collate, texts, callbacks=[GradientNoise()])
    trainer.train()
    print_digest(model)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
