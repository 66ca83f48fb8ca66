import shutil
from pathlib import Path

import pytest

pytest.importorskip("transformers")

import huggingface_hub
import torch
import transformers

import provtrack
from provtrack.integrations.transformers import ProvtrackCallback
from tests.integrations.training import ON_TWO_RANKS, ancestry, artifacts, run_example, runs
from tests.support import column, only_run, rows

pytestmark = pytest.mark.filterwarnings("error::provtrack.ProvtrackWarning")
DATA = [{"input_ids": torch.tensor([1, 2, n]), "labels": torch.tensor([1, 2, n])} for n in range(8)]


def tiny_model():
    sizes = {"vocab_size": 8, "n_positions": 4, "n_embd": 4, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def trainer(*callbacks, model=None, **settings):
    settings = {"output_dir": "out", "max_steps": 4, "logging_steps": 1, "save_steps": 2} | settings
    args = transformers.TrainingArguments(use_cpu=True, disable_tqdm=True, **settings)
    return transformers.Trainer(
        model or tiny_model(), args, train_dataset=DATA, eval_dataset=DATA, callbacks=[*callbacks]
    )


class Raise(transformers.TrainerCallback):
    def __init__(self, error):
        self.error = error

    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == 1:
            raise self.error


@pytest.mark.slow
def test_the_example_is_one_run_on_two_ranks_and_its_resume_leads_back_to_it():
    first = run_example("transformers_trainer.py", "--steps=30", launcher=ON_TWO_RANKS)
    assert (first.params["learning_rate"], first.params["model.n_embd"]) == (3e-3, 32)
    assert column(first.metrics("loss", reduce="mean"), "n_ranks") == [2] * 6
    assert first.summary("eval_loss", context="validation").best_step == 30
    assert first.summary("test_loss", context="test").last < first.summary("loss").max
    assert artifacts(first, "output", "checkpoint") == [
        (f"checkpoint-{n}", n) for n in (10, 20, 30)
    ]
    rotated = first.artifact_path("checkpoint-10")
    assert not Path("checkpoints/checkpoint-10").exists()
    assert {"rng_state_0.pth", "rng_state_1.pth", "optimizer.pt"} < {
        path.name for path in rotated.iterdir()
    }

    second = run_example("transformers_trainer.py", "--resume", launcher=ON_TWO_RANKS)
    assert set(column(second.metrics("loss"), "step")) == {35, 40}
    came_from, names = ancestry("tuned")
    assert came_from == {first.id, second.id}
    assert {"tiny-gpt2", "train", "checkpoint-30", "checkpoint-40"} < names


@pytest.mark.slow
def test_evaluate_train_predict_and_save_model_are_one_run():
    one = trainer(ProvtrackCallback)
    one.evaluate()
    one.train()
    one.evaluate(metric_key_prefix="dev")
    one.predict(DATA)
    one.save_model()  # beside the checkpoints
    provtrack.end_run()
    view = only_run()
    losses = view.metrics("eval_loss", "dev_loss", "test_loss", "train_loss")
    assert rows(losses, "name", "context", "step") == [
        ("eval_loss", "validation", 0),
        ("train_loss", "train", 4),
        ("dev_loss", "validation", 4),
        ("test_loss", "test", 4),
    ]
    assert artifacts(view, "output", "model") == [("out", 4)]
    saved = {path.name for path in view.artifact_path("out").iterdir()}
    assert "model.safetensors" in saved
    assert "checkpoint-4" not in saved


def test_each_dataset_that_is_evaluated_is_an_input():
    one = trainer(ProvtrackCallback)
    for _ in range(2):
        one.evaluate()
    one.evaluate(DATA[:2], metric_key_prefix="ood")
    one.evaluate({"a": DATA[:3], "b": DATA[3:6]})
    one.predict(DATA[:4])
    names = ["validation", "validation/ood", "validation/a", "validation/b", "test"]
    assert [name for name, _ in artifacts(only_run(), "input", "dataset")] == names


def test_a_value_that_cannot_be_logged_does_not_take_its_row_with_it():
    one = trainer(ProvtrackCallback)
    one.compute_metrics = lambda predictions: {"spans": [[1], [2, 3]], "f1": 0.5}
    with pytest.warns(provtrack.ProvtrackWarning, match="'eval_spans' was not recorded"):
        one.evaluate()
    provtrack.end_run()
    assert {"eval_loss", "eval_f1"} < set(column(only_run().metrics(), "name"))


@pytest.mark.slow
def test_run_name_names_each_trial_unless_the_callback_does():
    shared = ProvtrackCallback("tuning")
    for name in ("a", "b", None):
        trainer(shared, run_name=name, max_steps=1, save_strategy="no").train()
    trainer(ProvtrackCallback(name="mine"), run_name="c").evaluate()
    assert [view.name for view in runs()] == ["a", "b", "tuning", "mine"]


@pytest.mark.slow
@pytest.mark.parametrize("is_shared", [False, True])
def test_trials_are_runs_of_their_own_each_with_its_status(is_shared):
    shared = ProvtrackCallback()

    def trial(seed, *others):
        one = trainer(shared if is_shared else ProvtrackCallback(), *others, seed=seed)
        one.evaluate()
        one.train()

    trial(1)
    with pytest.raises(KeyboardInterrupt):
        trial(2, Raise(KeyboardInterrupt()))
    with pytest.raises(ValueError, match="diverged"):
        trial(3, Raise(ValueError("diverged")))
    assert [(v.params["seed"], v.status, v.summary("loss").count) for v in runs()] == [
        (1, "finished", 4),
        (2, "interrupted", 1),
        (3, "failed", 1),
    ]
    assert [view.summary("eval_loss").count for view in runs()] == [1, 1, 1]


@pytest.mark.slow
def test_a_trainer_that_starts_over_is_a_new_trial_and_one_that_resumes_is_not():
    one = trainer()
    one.add_callback(ProvtrackCallback())
    one.train()
    one.train(resume_from_checkpoint="out/checkpoint-2")
    one.train()
    provtrack.end_run()
    assert [view.summary("loss").count for view in runs()] == [6, 4]
    assert artifacts(runs()[0], "input", "checkpoint") == [("checkpoint-2", None)]


@pytest.mark.slow
def test_a_model_from_the_hub_is_known_by_the_content_of_its_cached_snapshot(monkeypatch):
    with provtrack.start_run("pretrain") as maker:
        tiny_model().save_pretrained("base")
        maker.log_artifact("base")
    repository, commit = Path("cache/models--someone--tiny").absolute(), "a" * 40
    shutil.copytree("base", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    model = transformers.GPT2LMHeadModel.from_pretrained("someone/tiny", local_files_only=True)
    trainer(ProvtrackCallback(), model=model).train()
    provtrack.end_run()
    came_from, names = ancestry("out/checkpoint-4")
    assert maker.id in came_from
    assert "someone/tiny" in names

    (repository / "snapshots" / ("b" * 40)).mkdir()
    with pytest.warns(provtrack.ProvtrackWarning, match="Several revisions of someone/tiny"):
        trainer(ProvtrackCallback(), model=model).evaluate()


def test_the_callback_and_log_model_record_each_peft_adapter():
    peft = pytest.importorskip("peft")
    lora = peft.LoraConfig(r=2, target_modules=["c_proj", "c_attn"], fan_in_fan_out=True)
    model = peft.get_peft_model(tiny_model(), lora)
    model.add_adapter("wide", peft.LoraConfig(r=3, fan_in_fan_out=True))
    trainer(ProvtrackCallback, model=model).evaluate()
    prompt = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=1)
    pair = torch.nn.ModuleDict({"a": model, "b": peft.get_peft_model(tiny_model(), prompt)})
    provtrack.log_model(pair, name="pair")
    expected = {
        "peft.peft_type": "LORA",
        "peft.r": 2,
        "peft.target_modules": ["c_attn", "c_proj"],
        "peft.wide.r": 3,
        "pair.peft.a.r": 2,
        "pair.peft.b.num_virtual_tokens": 1,
    }
    params = only_run().params
    assert {name: params[name] for name in expected} == expected


@pytest.mark.parametrize("streaming", [False, True])
def test_the_callback_records_the_raw_file_of_each_split(streaming, tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    for number, name in enumerate(("train", "test")):
        Path(f"{name}.jsonl").write_text(f'{{"input_ids": [1, {number}], "unused": 0}}\n' * 8)
    files = {"train": "train.jsonl", "test": "test.jsonl"}
    raw = datasets.load_dataset("json", data_files=files, cache_dir=tmp_path, streaming=streaming)
    data = raw.map(lambda row: {"labels": row["input_ids"]})
    one = trainer(ProvtrackCallback, max_steps=1, save_strategy="no")
    one.train_dataset = data["train"]
    one.train()
    one.evaluate(data["test"])
    view = only_run()
    inputs = rows(view.artifacts(), "name", "context", "identity")
    assert [(name, context) for name, context, identity in inputs if identity == "content"] == [
        ("train.jsonl", "train"),
        ("test.jsonl", "validation"),
    ]
    assert view.gaps == []
