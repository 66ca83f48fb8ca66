"""A Hugging Face Trainer. The only line for provtrack is `callbacks=[ProvtrackCallback(...)]`.

It trains a language model on Python's own reference manual, which comes with Python. The base
model is a tiny one that it makes, or try `--base distilbert/distilgpt2`.

pip install . torch transformers accelerate
torchrun --standalone --nproc-per-node 2 examples/integrations/transformers_trainer.py
torchrun ... examples/integrations/transformers_trainer.py --steps 60 --resume
provtrack why tuned
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers
from torch.utils.data import TensorDataset, random_split

from provtrack.integrations.transformers import ProvtrackCallback

LENGTH = 32


def make_base_model(folder: str) -> None:
    tokenizer = transformers.ByT5Tokenizer(extra_ids=0)
    ends = {"bos_token_id": tokenizer.eos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer), n_positions=LENGTH, n_embd=32, n_layer=1, n_head=2, **ends
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def collate(rows):
    tokens = torch.stack([tokens for (tokens,) in rows])
    return {"input_ids": tokens, "labels": tokens}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--base", default="tiny-gpt2", help="a directory, or a model on the Hub")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    args = parser.parse_args()

    settings = transformers.TrainingArguments(
        output_dir="checkpoints",
        use_cpu=True,
        max_steps=args.steps,
        learning_rate=3e-3,
        logging_steps=5,
        eval_strategy="steps",
        eval_steps=10,
        save_steps=10,
        save_total_limit=2,
        load_best_model_at_end=True,
        remove_unused_columns=False,
    )
    transformers.set_seed(0)
    with settings.main_process_first():
        if args.base == parser.get_default("base") and not Path(args.base).exists():
            make_base_model(args.base)
    model = transformers.AutoModelForCausalLM.from_pretrained(args.base)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.base)
    tokens = torch.tensor(tokenizer(topics["specialnames"])["input_ids"])
    passages = TensorDataset(tokens.unfold(0, LENGTH, LENGTH).contiguous())
    sizes, generator = [len(passages) - 64, 32, 32], torch.Generator().manual_seed(0)
    train, validation, test = random_split(passages, sizes, generator)

    trainer = transformers.Trainer(
        model,
        settings,
        data_collator=collate,
        train_dataset=train,
        eval_dataset=validation,
        callbacks=[ProvtrackCallback("manual-lm")],
    )
    trainer.train(resume_from_checkpoint=args.resume)
    trainer.evaluate(test, metric_key_prefix="test")
    trainer.save_model("tuned")


if __name__ == "__main__":
    main()
