"""Has `hparams`, whose results `writer.file_writer.add_summary` records as the run's params."""

from collections.abc import Mapping
from typing import Any

from provtrack.integrations._calls import UnsupportedName
from provtrack.integrations.tensorboard._file_writer import HParams


def hparams(
    hparam_dict: Mapping[str, Any] | None = None,
    metric_dict: Any = None,
    hparam_domain_discrete: Any = None,
) -> tuple[HParams, HParams, HParams]:
    """Return the summaries of an experiment, its start and its end. The second has the params."""
    return HParams({}), HParams(dict(hparam_dict or {})), HParams({})


__getattr__ = UnsupportedName("summary").__getattr__
