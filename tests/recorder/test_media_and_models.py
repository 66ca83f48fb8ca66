import io
import math

import numpy as np
import pytest

import provtrack
from tests.support import column, latest, rows

torch = pytest.importorskip("torch")


def test_images_of_every_usual_form_become_the_right_png():
    pillow = pytest.importorskip("PIL.Image")
    figures = pytest.importorskip("matplotlib.figure")
    rgb = np.arange(2 * 5 * 3, dtype=np.uint8).reshape(2, 5, 3)
    same = [rgb, rgb / 255, rgb.transpose(2, 0, 1), rgb.tolist(), pillow.fromarray(rgb)]
    same += [torch.tensor(rgb).permute(2, 0, 1) / 255, torch.tensor(rgb)]
    with provtrack.start_run() as run:
        for image in same:
            run.log_image("rgb", image)
        provtrack.log_image("normalised", torch.tensor([[-2, 0, 3, math.nan]]).bfloat16(), step=9)
        run.log_image("figure", figures.Figure(figsize=(2, 1), dpi=10))
        with pytest.raises(ValueError, match=r"\(8, 3, 2, 2\).*grid"):
            run.log_image("batch", torch.zeros(8, 3, 2, 2))
        with pytest.raises(TypeError, match=r"'a\.png'.*log_artifact"):
            run.log_image("path", "a.png")

    def decoded(name):
        return [
            np.asarray(pillow.open(io.BytesIO(f))).tolist() for f in column(latest().images(name))
        ]

    assert decoded("rgb") == [rgb.tolist()] * len(same)
    assert decoded("normalised") == [[[0, 102, 255, 0]]]
    assert rows(latest().images("figure"), "height", "width") == [(10, 20)]


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_a_histogram_counts_the_finite_values(kind):
    values = [*(np.arange(1000) % 129).tolist(), math.nan, -math.inf]
    with provtrack.start_run() as run:
        for name, each in [("h", values), ("flat", [3, 3]), ("none", [math.nan])]:
            run.log_histogram(name, kind(each))
    table = latest().arrays()
    assert set(column(table, "dtype")) == {"histogram"}
    spread, flat, none = (np.reshape(bins, (64, 3)) for bins in column(table))
    counts, edges = np.histogram(values[:-2], 64)
    assert spread.tolist() == np.stack([edges[:-1], edges[1:], counts], 1).tolist()
    assert (flat[0, 0], flat[0, 2], flat[:, 2].sum(), none[:, 2].sum()) == (3, 2, 2, 0)


def test_flops_are_counted_without_touching_the_model_or_the_generator():
    model = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())
    example, before = torch.ones(16, 8), (str(model.state_dict()), torch.get_rng_state().tolist())
    with provtrack.start_run() as run:
        run.log_model(model, example_input=example)
        with pytest.warns(match="FLOPs of 'wrong' not counted"):
            run.log_model(model, name="wrong", example_input={"x": example})
    assert (str(model.state_dict()), torch.get_rng_state().tolist()) == before
    flops = {each["name"]: each["forward_flops"] for each in latest().describe()["models"]}
    assert flops == {"model": 2 * 16 * 8 * 4, "wrong": None}


def test_watch_logs_norms_changes_no_weight_and_ends_with_the_run():
    def train(watch):
        model = torch.nn.Linear(2, 1, bias=False)
        model.weight.data = torch.tensor([[3.0, 4.0]])
        optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
        other = torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
        watch(model)
        for _ in range(3):
            optimiser.zero_grad()
            for _ in range(2):
                (model.weight.square().sum() / 4).backward()
            optimiser.step(), other.step()
        return model, optimiser

    with provtrack.start_run():
        model, optimiser = train(lambda model: [provtrack.watch(model, every=n) for n in (1, 2)])
    assert model.weight.tolist() == train(lambda _: None)[0].weight.tolist()
    optimiser.step(), optimiser.step()
    for name in ("weight_norm", "weight_norm/weight", "grad_norm"):
        assert rows(latest().metrics(name), "step", "value") == [(0, 5), (2, 1.25)]
