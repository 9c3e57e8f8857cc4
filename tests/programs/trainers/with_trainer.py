"""A small, correct run of Hugging Face's Trainer, on sequences of unequal lengths."""

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence


def collate(rows):
    tokens = pad_sequence([row["input_ids"] for row in rows], batch_first=True)
    return {
        "input_ids": tokens,
        "attention_mask": tokens > 0,
        "labels": tokens.where(tokens > 0, -100),
    }


transformers.set_seed(0)
rows = [{"input_ids": torch.randint(1, 50, [length])} for length in torch.randint(8, 24, [160])]
sizes = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
transformers.Trainer(
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes)),
    transformers.TrainingArguments(
        "out",
        use_cpu=True,
        ddp_backend="gloo",
        num_train_epochs=2,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        warmup_steps=2,
        eval_strategy="epoch",
        save_strategy="epoch",
        report_to=[],
        disable_tqdm=True,
    ),
    collate,
    train_dataset=rows[:128],
    eval_dataset=rows[128:],
).train()
