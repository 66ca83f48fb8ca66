import argparse
import dataclasses
import enum
import math
from pathlib import Path

import numpy as np
import pydantic
import pytest

import provtrack
from tests.support import latest


@dataclasses.dataclass
class Optim:
    lr: float = 1e-3
    betas: tuple = (0.9, 0.99)


@dataclasses.dataclass
class Config:
    epochs: int = 10
    optim: Optim = dataclasses.field(default_factory=Optim)


class Settings(pydantic.BaseModel):
    epochs: int = 10
    optim: Optim = Optim()


@pytest.mark.parametrize(
    "params",
    [
        Config(),
        Settings(),
        argparse.Namespace(epochs=10, optim=Optim()),
    ],
    ids=lambda params: type(params).__name__,
)
def test_configuration_objects_flatten_with_dots(params):
    provtrack.start_run(params=params).end()
    assert latest().params == {"epochs": 10, "optim.lr": 1e-3, "optim.betas": [0.9, 0.99]}


@pytest.mark.slow
def test_an_omegaconf_is_resolved_and_flattened():
    omegaconf = pytest.importorskip("omegaconf")
    optim = {"lr": 1e-3, "betas": [0.9, "${oc.decode:'0.99'}"]}
    provtrack.start_run(params=omegaconf.OmegaConf.create({"epochs": 10, "optim": optim})).end()
    assert latest().params == {"epochs": 10, "optim.lr": 1e-3, "optim.betas": [0.9, 0.99]}


def test_params_keep_their_types_with_no_length_cap():
    params = {
        "nine": 9,
        "ten": "10",
        "whole": 1.0,
        "flag": True,
        "none": None,
        "huge": 2**80,
        "long": "x" * 100_000,
        "limit": -math.inf,
        "layers": [{"$float": "nan", "n": 2}, []],
        "empty": {},
        "caf\udce9": "\udcff",
    }
    with provtrack.start_run(params=params):
        provtrack.log_param("nan", math.nan)
        assert repr(latest().params) == repr({**params, "nan": math.nan})
    assert repr(latest().params) == repr({**params, "nan": math.nan})


def test_other_objects_are_converted_or_described():
    torch = pytest.importorskip("torch")

    class Broken:
        def __repr__(self):
            raise RuntimeError

    with provtrack.start_run():
        provtrack.log_params(
            {
                "path": Path("a/b"),
                "mode": enum.Enum("Mode", {"FAST": "fast"}).FAST,
                "numpy": np.float32(0.5),
                "tensor": torch.tensor([1, 2]),
                "activation": torch.nn.ReLU(),
                "thing": object(),
                "device": torch.device("cpu"),
                "broken": Broken(),
            }
        )
    params = latest().params
    assert params.pop("broken").endswith("Broken: ?>")
    assert params == {
        "path": "a/b",
        "mode": "fast",
        "numpy": 0.5,
        "tensor": [1, 2],
        "activation": "<torch.nn.modules.activation.ReLU: ReLU()>",
        "device": "cpu",
        "thing": "<object: <object object>>",
    }
