"""Adapters for training frameworks, and drop-in replacements for other trackers.

Import the one that you need, as in `from provtrack.integrations import wandb`. Inside an active
run an adapter logs to that run; otherwise it starts one. A call that it cannot honour warns once,
and training goes on.

The adapters for Lightning, Hugging Face and TorchTNT share these rules:

- **The run starts with the training**, once the ranks have met, so give the adapter to every rank.
- **It stays open** for a test or a save that follows, until the script ends, the training raises,
  the next trial begins, or you call `provtrack.end_run()`. Each trial is a run. Under one given
  id, those after the first are `<id>-2`, `<id>-3` and so on. A run that you started is neither
  ended nor split.
- **A resume is a new run** whose input is the checkpoint, so `provtrack why` leads back to the
  earlier run and its data. With the same `run_id`, or after a requeue, it is the next attempt,
  and the lost steps are hidden.
- **Each checkpoint of up to 1 GiB is copied** by default, so it outlives the framework's rotation
  unless you pass `keep_checkpoints`. A checkpoint at a URL, such as `s3://`, is not recorded, and
  gives a warning.
- **A base model** from Hugging Face is an input, known by the content of its directory or of its
  snapshot in the default cache. If several revisions are cached and the model does not say which
  it is, `main` is recorded, with a warning.

They are tested on two CPU ranks with DDP and, but for TorchTNT's, with FSDP; not on a GPU, across
nodes or with DeepSpeed.
"""

# Users' checkpoints hold pickled adapters, which name private modules, classes, attributes and
# bound methods. tests/test_released_checkpoints.py shows which of them must keep working.
