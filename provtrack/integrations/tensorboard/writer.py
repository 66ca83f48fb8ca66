"""Has `SummaryWriter` and `FileWriter`, as the real libraries' module of this name does."""

from provtrack.integrations.tensorboard._file_writer import FileWriter as FileWriter
from provtrack.integrations.tensorboard._writer import SummaryWriter as SummaryWriter
