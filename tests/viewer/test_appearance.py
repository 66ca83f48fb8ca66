"""Nothing is cut off at 1280 px, and long names keep the parts that differ."""

import itertools
import math
from importlib.resources import files

import numpy as np
import pytest

from tests.viewer import stores
from tests.viewer.driving import VIEWS

pytestmark = pytest.mark.slow

# Text that overflows its box or lies beyond an edge, with no way to scroll to it; and views that
# scroll sideways.
CUT_OFF = """() => [...document.querySelectorAll(".app *")].filter((element) => {
    if (element.closest("svg, .skip, select, datalist, .shares, .track")) return false;
    if (!element.checkVisibility()) return false;
    const { overflowX, display } = getComputedStyle(element);
    const mayScroll = overflowX === "auto" && element.matches("pre, .canvas, .runs > .scroll");
    const isBox = element.matches(".node, .node strong");
    const isTooHigh = isBox && element.scrollHeight > element.clientHeight + 3;
    const isTooWide = element.scrollWidth > element.clientWidth + 8 && display !== "inline";
    const mayOverflow = mayScroll || element.matches("input, .nodes, .labels, :has(> .labels)");
    return isTooHigh || (isTooWide && !mayOverflow);
}).map((each) => `${each.tagName}.${each.className}: ${each.textContent.slice(0, 60)}`)"""


def record(store, folder):
    data = folder / "tokens.bin"
    data.write_text("tokens")
    for lr, seed, rank in itertools.product((1e-5, 3e-4), (0, 1), (0, 1)):
        name = f"llama-160m-sft-ultrachat200k-adamw-lr{lr:g}-bs128-warmup200-seed{seed}"
        params = {"optimizer": {"learning_rate": lr}, "per_device_train_batch_size": 8 << seed}
        params["output_dir"] = f"/scratch/shared/experiments/2026-12-28/{name}/outputs"
        options = {"name": name, "params": params, "rank": rank, "world_size": 2}
        with stores.start(store, f"r{lr:g}-{seed}", **options) as run:
            run.log_dataset(data)
            run.define_metric("exact_match_after_normalisation", best="max", goal=0.5)
            for step in range(30):
                with run.phase("forward_and_backward_with_gradient_checkpointing", step=step):
                    loss = math.nan if step > 25 else 1 / (step + 1)
                layers = {
                    f"grad_norm/model.decoder.layers.{n}.self_attention.query_key_value.weight": n
                    for n in range(12)
                }
                run.log(
                    {"loss": loss, "exact_match_after_normalisation": step / 30, **layers}, step
                )
                ids = [f"/datasets/ultrachat/train_sft/shard-00003/conversation-{step:07}.json"]
                run.log_samples(ids, {"loss": [loss]}, step=step)
            run.log_histogram(
                "weights/model.decoder.layers.11.mlp.dense_4h_to_h.weight", np.arange(9)
            )
            run.log({"stdout": name * 9}, context="console")
            saved = f"outputs/2026-12-28/{name}/checkpoints/epoch=1-step=1000-val_loss=0.1234.ckpt"
            stores.save(
                run, folder, "last.pt", name, name=saved, step=20, metadata={"note": "x" * 300}
            )


def test_no_view_cuts_anything_off(store, tmp_path, serve):
    record(store, tmp_path)
    viewer = serve(store)
    for view in VIEWS:
        page = viewer.open(view)
        assert page.evaluate(CUT_OFF) == [], view
    page.locator(".rows a.run").first.click()
    assert viewer.settled().evaluate(CUT_OFF) == []


@pytest.mark.parametrize(
    ("names", "length", "expected"),
    [
        (["short", "names"], 10, ["short", "names"]),
        (
            [
                f"grad_norm/model.encoder.layer.{n}.attention.{p}.weight"
                for n in (1, 11)
                for p in "qk"
            ],
            24,
            ["…layer.1…q…", "…layer.1…k…", "…layer.11…q…", "…layer.11…k…"],
        ),
        (
            [f"llama-7b-sft-lr{lr}-bs128-warmup2000" for lr in ("1e-05", "0.001", "0.01")],
            20,
            ["…lr1e-05…", "…lr0.001…", "…lr0.01…"],
        ),
        (
            [f"run-lr{lr}-seed{seed}/epoch=1-step=10.ckpt" for lr in (1, 2) for seed in (0, 1)],
            16,
            ["…lr1-seed0…", "…lr1-seed1…", "…lr2-seed0…", "…lr2-seed1…"],
        ),
        (["x" * 40 + end + "y" * 40 for end in "ab"], 16, ["…xxxxay…yyyyyyyy", "…xxxxby…yyyyyyyy"]),
    ],
)
def test_a_long_name_keeps_the_part_that_differs(profile, names, length, expected):
    source = (files("provtrack._viewer") / "static" / "names.js").read_text("utf-8")
    script = """async ([source, names, length]) => {
        const module = await import(`data:text/javascript,${encodeURIComponent(source)}`);
        return names.map(module.abbreviator(names, length));
    }"""
    with profile.new_page() as page:
        assert page.evaluate(script, [source, names, length]) == expected
