"""What nearly every command of the tests would load for itself. The process that they fork from imports this."""

import gc
from contextlib import suppress

import jsonargparse  # noqa: F401
import torch.utils.tensorboard  # noqa: F401
from PIL import Image

import pretrain.api.rank
import pretrain.cli.data_actions
import pretrain.cli.train  # noqa: F401
import tests.commands  # noqa: F401
from pretrain.augment.device import _finish
from pretrain.data.opening import open_source
from pretrain.host.jit import compile_kernels

Image.init()
compile_kernels()
open_source({"class_path": "pretrain.formulas.VisualAtom", "init_args": {"classes": 1}}).picture(0).whole()
with suppress(TypeError):  # it is compiled by then
    _finish()
gc.freeze()
