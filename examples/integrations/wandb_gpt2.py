"""A script written for W&B, with only its import changed: fine-tune distilgpt2 by hand.

The text is the language reference that comes with Python. The model (350 MB) is downloaded from
Hugging Face on first use.

pip install ".[demo]" transformers
python examples/integrations/wandb_gpt2.py
provtrack why checkpoints/epoch-2
"""

import argparse
import functools
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from provtrack.integrations import wandb  # was: import wandb

PROMPTS = ["A class definition", "When an exception is raised,"]


def timed(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        started = time.perf_counter()
        result = function(*args, **kwargs)
        wandb.log({f"time/{function.__name__}_s": time.perf_counter() - started}, commit=False)
        return result

    return wrapper


@timed
def read_blocks(tokenizer, path: Path) -> torch.Tensor:
    config = wandb.config
    wanted = (config.train_blocks + config.validation_blocks) * config.block_size
    tokens = tokenizer(path.read_text(encoding="utf-8"), verbose=False).input_ids[:wanted]
    blocks = torch.tensor(tokens).view(-1, config.block_size)
    return blocks[torch.randperm(len(blocks))]


@timed
def train_step(model, optimiser, batch: torch.Tensor) -> torch.Tensor:
    loss = model.train()(batch, labels=batch).loss
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    return loss


@timed
@torch.no_grad()
def perplexity(model, blocks: torch.Tensor) -> torch.Tensor:
    batches = blocks.split(wandb.config.batch_size)
    losses = [model.eval()(batch, labels=batch).loss * len(batch) for batch in batches]
    return (sum(losses) / len(blocks)).exp()


@timed
def generate(model, tokenizer) -> wandb.Table:
    table = wandb.Table(columns=["prompt", "text"])
    for prompt in PROMPTS:
        inputs = tokenizer(prompt, return_tensors="pt").to(model.device)
        (tokens,) = model.eval().generate(
            **inputs, max_new_tokens=wandb.config.new_tokens, pad_token_id=tokenizer.eos_token_id
        )
        table.add_data(prompt, tokenizer.decode(tokens))
    return table


def main(args: argparse.Namespace) -> None:
    torch.manual_seed(args.seed)
    wandb.init(project="python-reference", job_type="fine-tune", config=args)
    wandb.define_metric("*", step_metric="epoch")
    wandb.define_metric("validation/perplexity", summary="min")

    args.output.mkdir(parents=True, exist_ok=True)
    text = args.output / "reference.txt"
    text.write_text(" ".join(" ".join(topics.values()).split()), encoding="utf-8")
    corpus = wandb.Artifact("reference", type="dataset")
    corpus.add_file(text)
    wandb.use_artifact(corpus)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), lr=args.lr)
    blocks = read_blocks(tokenizer, text).to(device)
    train, validation = blocks.split([args.train_blocks, args.validation_blocks])
    wandb.log({"epoch": 0.0, "validation/perplexity": perplexity(model, validation)})

    for epoch in range(args.epochs):
        batches = train[torch.randperm(len(train))].split(args.batch_size)
        for done, batch in enumerate(batches, 1):
            loss = train_step(model, optimiser, batch)
            wandb.log({"epoch": epoch + done / len(batches), "train/loss": loss})
        score = perplexity(model, validation)
        wandb.log({"validation/perplexity": score, "samples": generate(model, tokenizer)})
        print(f"epoch {epoch + 1}: perplexity {score:.1f}")

        folder = args.output / f"epoch-{epoch + 1}"
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        checkpoint = wandb.Artifact("fine-tuned", type="model", metadata={"epoch": epoch + 1})
        checkpoint.add_dir(folder)
        wandb.log_artifact(checkpoint)
    wandb.finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--train-blocks", type=int, default=64)
    parser.add_argument("--validation-blocks", type=int, default=16)
    parser.add_argument("--block-size", type=int, default=64, help="in tokens")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--new-tokens", type=int, default=20)
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("checkpoints"))
    main(parser.parse_args())
