"""`pretrain`, waiting seconds for ranks that would get minutes."""

import sys

from pretrain.cli.main import main
from pretrain.health import heartbeat
from pretrain.recovery import processes
from pretrain.training import roll_call

heartbeat._LEAST_SECONDS_TO_CONNECT, processes._OVERDUE_SECONDS, roll_call._POLL_SECONDS = 4, 1, 0.2
sys.exit(main())
