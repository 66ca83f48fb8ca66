"""`mlflow.exceptions`."""

from provtrack.integrations.mlflow._entities import MlflowException

__all__ = ["MlflowException"]

RestException = MlflowException  # only an `except` has use for it, since there is no server
