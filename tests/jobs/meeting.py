"""One node's part in the check of a link, on two second devices: meeting.py RANK PORT."""

import json
import os
import sys
from pathlib import Path

import tests.second_device.cli  # noqa: F401
from pretrain.health.doctor import _meet
from pretrain.host.accelerator import log_transports
from pretrain.settings.schema import Settings

rank, port = map(int, sys.argv[1:])
log_transports(log := Path(f"nccl-{rank}"))
Path(os.environ["NCCL_DEBUG_FILE"]).write_text("node:7:7 [0] NCCL INFO Using network Socket\n")  # as NCCL writes it
print(json.dumps(_meet({"gpus": 2, "meeting": {"address": "127.0.0.1", "port": port, "rank": rank}}, Settings(), log)))
