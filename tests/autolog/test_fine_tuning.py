"""A LoRA fine-tune with Trainer, unchanged under `provtrack run`, against its own reports."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

import provtrack
from tests.autolog.tracked import tracked
from tests.support import latest, rows

pytest.importorskip("datasets")
pytest.importorskip("peft")

pytestmark = pytest.mark.slow

FINE_TUNE = """
    import datasets, peft, transformers

    transformers.set_seed(0)
    raw = datasets.load_dataset("json", data_files={"train": "train.jsonl", "test": "test.jsonl"})

    def tokenize(row):
        ids = [ord(letter) % 16 for letter in row["text"].ljust(8)]
        return {"input_ids": ids, "labels": ids}

    data = raw.map(tokenize, remove_columns="text").shuffle(seed=1)
    config = transformers.GPT2Config(
        vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    lora = peft.LoraConfig(r=2, lora_alpha=6, task_type="CAUSAL_LM", fan_in_fan_out=True)
    model = peft.get_peft_model(transformers.GPT2LMHeadModel(config), lora)
    args = transformers.TrainingArguments(
        "out", max_steps=4, per_device_train_batch_size=2, gradient_accumulation_steps=2,
        learning_rate=0.02, weight_decay=0.1, logging_steps=1, save_steps=2,
        eval_strategy="steps", eval_steps=2, use_cpu=True, report_to=[],
        load_best_model_at_end=True,
    )
    trainer = transformers.Trainer(
        model, args, train_dataset=data["train"], eval_dataset=data["test"]
    )
    trainer.train()
    trainer.save_model("adapter")
    open("out/events.out.tfevents.1", "w").close()
    trainer.save_model()
    trainer.save_state()
    open("arguments.json", "w").write(args.to_json_string())
"""
READ = """
    import json, sys, datasets

    def lines():
        yield from map(json.loads, open("extra.jsonl"))

    way = sys.argv[1]
    if way == "prepare":
        files = {"train": "train.jsonl", "test": "test.jsonl"}
        rows = datasets.load_dataset("json", data_files=files)
        rows.save_to_disk("prepared")
    else:
        rows = datasets.load_from_disk("prepared")
    more = datasets.Dataset.from_generator(lines)
    open(way + ".txt", "w").write(way + rows["train"][0]["text"] + more[0]["text"])
"""


@dataclass
class Project:
    folder: Path
    store: provtrack.Store
    runs: dict[str, provtrack.RunView]

    def json(self, name):
        return json.loads((self.folder / name).read_text())

    def logged(self, name):
        history = self.json("out/trainer_state.json")["log_history"]
        return [(row["step"], row[name]) for row in history if name in row]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fine_tuning")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("PROVTRACK_STORE", str(folder / "provruns"))
        patch.setenv("HF_HOME", str(folder / "hf"))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("OMP_NUM_THREADS", "1")
        for name in ("train", "test", "extra"):
            lines = (json.dumps({"text": f"{name} {number}"}) for number in range(8))
            Path(f"{name}.jsonl").write_text("\n".join(lines))
        runs = {}
        patch.setenv("USE_TORCH", "0")
        for way in ("prepare", "reuse"):
            tracked(READ, way, name="read.py")
            runs[way] = latest()
        patch.delenv("USE_TORCH")
        tracked(FINE_TUNE)  # The cache is warm by now.
        runs["tune"] = latest()
        return Project(folder, provtrack.open_store(), runs)


def test_params_are_the_trainers_and_the_adapters(project):
    params = project.runs["tune"].params
    arguments = project.json("arguments.json")
    plain = {name: value for name, value in arguments.items() if not isinstance(value, dict)}
    del plain["local_rank"], plain["hub_token"]
    assert {name: params[name] for name in plain} == plain
    saved = project.json("adapter/adapter_config.json")
    for name in ("peft_type", "task_type", "r", "lora_alpha", "lora_dropout", "target_modules"):
        assert params[f"peft.{name}"] == saved[name]
    assert (params["model.n_embd"], params["optimizer.lr"]) == (8, 0.02)


def test_losses_and_steps_are_those_that_the_trainer_logged(project):
    view = project.runs["tune"]
    for name, context in (("loss", "train"), ("eval_loss", "validation")):
        assert rows(view.metrics(name, context=context), "step", "value") == project.logged(name)
    # The Trainer numbers a loss by the steps that are done, and autolog counts steps from 0.
    losses = rows(view.metrics("loss", context="autolog"), "step", "value")
    observed = {step + 1: value for step, value in losses}
    assert observed == pytest.approx(dict(project.logged("loss")), abs=1e-4)
    artifacts = rows(view.artifacts(), "role", "path", "step")
    saves = {os.path.basename(path): step for role, path, step in artifacts if role == "output"}
    assert [saves[name] for name in ("checkpoint-2", "checkpoint-4", "adapter")] == [2, 4, 4]


def test_the_adapter_leads_to_the_raw_files_and_nothing_is_missing(project):
    view = project.runs["tune"]
    artifacts = rows(view.artifacts(), "role", "path", "sha256")
    raw = [project.folder / name for name in ("train.jsonl", "test.jsonl")]
    inputs = {(path, sha256) for role, path, sha256 in artifacts if role == "input"}
    outputs = {(path, sha256) for role, path, sha256 in artifacts if role == "output"}
    (best,) = inputs & outputs
    assert best[0].endswith(project.json("out/trainer_state.json")["best_model_checkpoint"])
    assert inputs - {best} == {
        (str(path), hashlib.sha256(path.read_bytes()).hexdigest()) for path in raw
    }
    assert "train.jsonl" in str(project.store.why(project.folder / "adapter"))
    assert view.gaps == project.runs["prepare"].gaps == []


def test_a_model_that_is_saved_beside_checkpoints_holds_none_of_them(project):
    saved = {path.name for path in project.runs["tune"].artifact_path("out").iterdir()}
    assert "adapter_config.json" in saved
    assert [name for name in saved if name.startswith(("checkpoint", "events"))] == []
    assert "ambiguous" not in str(project.store.why(project.folder / "out/checkpoint-2"))


def test_impact_finds_each_run_with_a_cold_cache_a_warm_one_or_a_saved_copy(project):
    impact = str(project.store.impact(project.folder / "train.jsonl"))
    assert [way for way, view in project.runs.items() if view.id in impact] == list(project.runs)


def test_a_generators_cache_leads_to_what_the_generator_read(project):
    assert "extra.jsonl" in str(project.store.why(project.folder / "reuse.txt"))
    reuse = project.runs["reuse"]
    inputs = rows(reuse.artifacts(), "role", "name", "kind")
    assert {(name, kind) for role, name, kind in inputs if role == "input"} == {
        ("prepared", "dataset"),
        ("generator-train.arrow", "cache"),
    }
    assert [gap.kind for gap in reuse.gaps] == ["described_only"]
