"""Where Paddle's DeepGEMM keeps its settings. Nothing is compiled at run time here."""

from . import utils as utils
