"""A pickled `Run` names `provtrack._write.run.rejoin`, so this path must go on working."""

from provtrack._recorder.run import rejoin

__all__ = ["rejoin"]
