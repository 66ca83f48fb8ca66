import json
from types import SimpleNamespace

import numpy as np
import pytest

from provtrack._errors import BadTypeError
from provtrack._probes.program import dataset as dataset_probe
from provtrack._probes.program.dataset import describe_dataset

torch = pytest.importorskip("torch")
data = torch.utils.data

X = torch.arange(24.0).reshape(6, 4)
Y = torch.arange(6)


class Untouchable(data.Dataset):
    def __init__(self, root):
        self.root, self.train = root, True

    def __len__(self):
        return 7

    def __getitem__(self, index):
        pytest.fail("indexed")


class Stream(data.IterableDataset):
    def __iter__(self):
        pytest.fail("iterated")

    def __len__(self):
        return sum(1 for _ in self)


def hub_dataset(split):
    return SimpleNamespace(
        _fingerprint=f"{split}-1",
        features={"text": "Value('string')"},
        num_rows=3,
        split=split,
        info=SimpleNamespace(dataset_name="reviews", config_name=None, version=None),
    )


def digest(source):
    return describe_dataset(source).content.sha256


def test_a_tensor_dataset_is_described_and_hashed():
    described = describe_dataset(data.TensorDataset(X, Y))
    assert described.name == "TensorDataset"
    assert described.details == {
        "class": "TensorDataset",
        "rows": 6,
        "tensors": [{"dtype": "float32", "shape": [6, 4]}, {"dtype": "int64", "shape": [6]}],
    }
    assert described.content.size_bytes == X.nbytes + Y.nbytes


def test_equal_data_has_one_digest_however_it_is_held(monkeypatch):
    expected = digest(X)
    monkeypatch.setattr(dataset_probe, "_CHUNK_BYTES", 20)
    holders = [
        X,
        X.numpy(),
        np.asfortranarray(X.numpy()),
        X.T.contiguous().T,
        X.clone().requires_grad_(),
        data.DataLoader(data.TensorDataset(X), shuffle=True),
        data.Subset(data.TensorDataset(X.flip(0)), torch.arange(5, -1, -1)),
    ]
    assert {digest(holder) for holder in holders} == {expected}


def test_values_shape_and_dtype_each_change_the_digest():
    variants = [X, X + 1, X.reshape(4, 6), X.view(torch.int32), X.bfloat16(), X > 3, X[0, 0], X[:0]]
    assert len({digest(variant) for variant in variants}) == len(variants)


def test_a_conjugate_view_is_hashed_by_its_values():
    z = torch.tensor([1 + 2j])
    assert digest(z.conj()) == digest(torch.tensor([1 - 2j]))


def test_nested_subsets_are_hashed_by_the_rows_they_yield():
    subset = data.Subset(data.Subset(data.TensorDataset(X, Y), [5, 3, 1]), np.array([2, 0]))
    assert digest(subset) == digest(data.TensorDataset(X[[1, 5]], Y[[1, 5]]))


def test_what_cannot_be_hashed_faithfully_is_only_described(tmp_path):
    class Augmented(data.TensorDataset):
        def __getitem__(self, index):
            pytest.fail("indexed")

    sources = [
        Augmented(X),
        X.to("meta"),
        X.to_sparse(),
        torch.zeros(1).expand(2**28 + 1),
        np.array([{}, None]),
        np.memmap(tmp_path / "tokens", mode="w+", shape=4),
        data.Subset(data.TensorDataset(X), [99]),
    ]
    assert [describe_dataset(source).content for source in sources] == [None] * len(sources)


def test_composed_datasets_are_described_without_drawing_a_sample(tmp_path):
    base = Untouchable(tmp_path)
    whole = data.ConcatDataset([data.Subset(base, [0, 1]), data.Subset(base, [2, 3])])
    details = json.loads(json.dumps(describe_dataset(whole).details))
    first, second = details["datasets"]
    assert details["rows"] == 4
    assert first["indices_sha256"] != second["indices_sha256"]
    assert first["dataset"] == {
        "class": "Untouchable",
        "rows": 7,
        "root": str(tmp_path),
        "train": True,
    }


def test_a_loader_adds_its_settings_and_draws_no_random_number():
    base = Untouchable("data")
    batches = data.BatchSampler(data.RandomSampler(base), batch_size=2, drop_last=True)
    state = torch.get_rng_state()
    for loader in (
        data.DataLoader(base, batch_size=2, shuffle=True, drop_last=True, num_workers=1),
        data.DataLoader(base, batch_sampler=batches, num_workers=1),
    ):
        described = describe_dataset(loader)
        assert described.name == "Untouchable"
        assert described.details["loader"] == {
            "batch_size": 2,
            "drop_last": True,
            "sampler": "RandomSampler",
            "num_workers": 1,
        }
    assert torch.equal(torch.get_rng_state(), state)


def test_a_stream_is_never_read():
    described = describe_dataset(data.DataLoader(Stream(), batch_size=None))
    assert (described.name, described.content) == ("Stream", None)
    assert "rows" not in described.details


def test_hugging_face_splits_are_described_by_fingerprint():
    described = describe_dataset({"train": hub_dataset("train"), "test": hub_dataset("test")})
    assert (described.name, described.content) == ("reviews", None)
    assert described.details["splits"]["test"] == describe_dataset(hub_dataset("test")).details
    assert described.details["splits"]["train"] == {
        "class": "SimpleNamespace",
        "rows": 3,
        "fingerprint": "train-1",
        "features": {"text": "Value('string')"},
        "split": "train",
    }


@pytest.mark.parametrize("source", [42, [1, 2], {}, None])
def test_anything_else_is_refused_with_the_remedy(source):
    with pytest.raises(BadTypeError, match="Pass a path") as refusal:
        describe_dataset(source)
    assert repr(source) in str(refusal.value)
