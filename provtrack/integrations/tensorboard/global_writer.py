"""Has `GlobalSummaryWriter`, as tensorboardX's module of this name does."""

from provtrack.integrations.tensorboard._global_writer import (
    GlobalSummaryWriter as GlobalSummaryWriter,
)
