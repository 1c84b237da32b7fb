"""pretrain.api.child, for a process whose parent is the tests' fork server instead of the caller."""

import runpy

from pretrain.api import process

process.die_with_parent = lambda *_: None
runpy.run_module("pretrain.api.child", run_name="__main__", alter_sys=True)
