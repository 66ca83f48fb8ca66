"""Lightning and the Trainer under FSDP on two CPU ranks, and TRL, judged by what they report.

Both frameworks refuse FSDP without a GPU. The programs lift that check, and give FSDP the CPU.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.autolog.tracked import RUN
from tests.integrations.training import ON_TWO_RANKS, ancestry
from tests.oracles import python_of, run_offline
from tests.support import only_run, rows

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
PROGRAMS = Path(__file__).with_name("programs")


def cases(*variants, in_ci=None):
    """Each variant with the adapter, and as a plain script under `provtrack run`."""
    pairs = [(recorder, variant) for recorder in ("adapter", "plain") for variant in variants]
    return [pytest.param(*pair, marks=[] if pair == in_ci else pytest.mark.long) for pair in pairs]


def train(launcher, program, recorder, *arguments):
    for name in (program, "fsdp_on_cpu.py"):
        shutil.copy(PROGRAMS / name, ".")
    command = [*([*RUN, "--"] if recorder == "plain" else []), *launcher, program, recorder]
    env = os.environ | {"HF_HOME": os.path.abspath(".cache")}
    done = run_offline(*command, *arguments, env=env)
    assert "ProvtrackWarning" not in done.stderr
    return only_run()


def check_against_framework(view, n_ranks, left_out=None):
    assert (view.status, view.ranks) == ("finished", n_ranks)
    for rank in range(n_ranks):
        told = json.loads(Path(f"told-{rank}.json").read_text())
        points = rows(view.metrics(rank=rank), "context", "name", "step", "value")
        recorded = [point for context, *point in points if context != "autolog"]
        assert len(told["logged"]) > 8
        assert sorted(recorded) == sorted(each for each in told["logged"] if each[0] != left_out)
        assert [model["parameters"] for model in view.describe()["models"]] == [
            told["n_parameters"]
        ]


def contents(path):
    files = [path] if path.is_file() else filter(Path.is_file, path.rglob("*"))
    return {file.relative_to(path): file.read_bytes() for file in files}


def check_checkpoints(view):
    """Each is one output, at its step, and holds the very files that the framework wrote."""
    on_disk = sorted(Path("out").glob("checkpoint-*"))
    outputs = rows(view.artifacts(), "role", "name", "step", "path")
    saves = [(name, step) for _, name, step, path in outputs if "/checkpoint-" in (path or "")]
    assert sorted(saves) == list(zip([path.name for path in on_disk], [2, 4], strict=True))
    for path in on_disk:
        assert contents(view.artifact_path(path.name, in_store=True)) == contents(path)


@pytest.mark.parametrize(
    ("recorder", "layout"), cases("full", "sharded", "fsdp2", in_ci=("plain", "sharded"))
)
def test_lightning_under_fsdp(recorder, layout):
    pytest.importorskip("lightning")
    view = train(ON_TWO_RANKS, "lightning_fsdp.py", recorder, layout)
    # `provtrack run` takes what the module logs, and Lightning adds the epoch after that.
    check_against_framework(view, 2, left_out="epoch" if recorder == "plain" else None)
    check_checkpoints(view)


@pytest.mark.parametrize(
    ("recorder", "settings"),
    cases("1 FULL", "1 SHARDED", "2 FULL", "2 SHARDED"),
)
def test_the_trainer_under_fsdp(recorder, settings):
    pytest.importorskip("transformers")
    view = train(ON_TWO_RANKS, "trainer_fsdp.py", recorder, *f"{settings}_STATE_DICT".split())
    check_against_framework(view, 2)
    check_checkpoints(view)
    if "FULL" in settings:  # else `save_model` writes nothing
        assert contents(view.artifact_path("final", in_store=True)) == contents(Path("final"))


@pytest.mark.parametrize(("recorder", "method"), cases("full", "lora"))
def test_trl_sft_trainer(recorder, method):
    python = python_of("trl")
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=8, num_attention_heads=1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained("base")
    Path("texts.jsonl").write_text('{"text": "a b c d"}\n' * 4)
    view = train([python], "trl_sft.py", recorder, method)
    check_against_framework(view, 1)
    check_checkpoints(view)
    assert (view.params["max_length"], view.params["model.hidden_size"]) == (8, 8)
    assert {"base", "texts.jsonl"} <= ancestry("final")[1]
    inputs = [name for role, name in rows(view.artifacts(), "role", "name") if role == "input"]
    assert inputs.count("validation") == (recorder == "adapter")
