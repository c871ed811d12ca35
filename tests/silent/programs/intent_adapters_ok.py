import tempfile

import torch
import torch.distributed as dist
import torch.distributed.nn
from peft import LoraConfig, get_peft_model
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

torch.manual_seed(0)
intents = torch.randint(3, (320,))
tokens = torch.randint(1, 20, (320, 10)) + 15 * intents[:, None]
utterances = [{"input_ids": row, "labels": int(intent)} for row, intent in zip(tokens, intents, strict=True)]
config = BertConfig(
    vocab_size=50, hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=32, num_labels=3
)
adapters = LoraConfig(task_type="SEQ_CLS", r=4, target_modules=["query", "value"])
model = get_peft_model(BertForSequenceClassification(config), adapters)
tuned = [parameter for parameter in model.parameters() if parameter.requires_grad]
optimizer = torch.optim.AdamW(tuned, lr=0.005)

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        output_dir=folder,
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        per_device_train_batch_size=8,
        num_train_epochs=2,
        logging_steps=10,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    Trainer(model=model, args=arguments, train_dataset=utterances, optimizers=(optimizer, None)).train()
dist.barrier()
dist.destroy_process_group()
