"""`pretrain`, waiting seconds for ranks that would get minutes, and with the kernel's counters in a file."""

import sys
from pathlib import Path

from pretrain.cli.main import main
from pretrain.supervisor import heartbeat, processes
from pretrain.training.distributed import roll_call

heartbeat._LEAST_SECONDS_TO_CONNECT, processes._OVERDUE_SECONDS, roll_call._POLL_SECONDS = 4, 1, 0.2
processes._COUNTERS = Path("vmstat")
sys.exit(main())
