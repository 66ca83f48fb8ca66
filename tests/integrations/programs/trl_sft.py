"""Tunes a tiny model with TRL's SFTTrainer, and writes down what the trainer told it.

Usage: trl_sft.py adapter|plain full|lora
"""

import json
import sys
from pathlib import Path

import datasets
import peft
import tokenizers
import transformers
import trl

recorder, method = sys.argv[1:]
words = {word: number for number, word in enumerate(["<eos>", "a", "b", "c", "d"])}
core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<eos>"))
core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<eos>")
callbacks = []
if recorder == "adapter":
    from provtrack.integrations.transformers import ProvtrackCallback

    callbacks.append(ProvtrackCallback("sft"))
data = datasets.load_dataset("json", data_files="texts.jsonl", split="train")
args = trl.SFTConfig(
    "out",
    use_cpu=True,
    bf16=False,
    disable_tqdm=True,
    max_steps=4,
    max_length=8,
    logging_steps=1,
    save_steps=2,
    eval_strategy="steps",
    eval_steps=2,
    per_device_train_batch_size=2,
)
trainer = trl.SFTTrainer(
    "base",
    args,
    train_dataset=data,
    eval_dataset=data,
    processing_class=tokenizer,
    callbacks=callbacks,
    peft_config=peft.LoraConfig(r=2, target_modules=["q_proj"]) if method == "lora" else None,
)
trainer.train()
trainer.save_model("final")
logged = [
    (name, row["step"], value)
    for row in trainer.state.log_history
    for name, value in row.items()
    if name != "step"
]
told = {"logged": logged, "n_parameters": sum(each.numel() for each in trainer.model.parameters())}
Path(f"told-{args.process_index}.json").write_text(json.dumps(told))
