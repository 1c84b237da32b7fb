"""Which node is at fault when training fails, and when a job has had enough of it."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from pretrain.recovery.verdicts import Account, Verdict, root_causes

_STRIKES_ALLOWED = 2
# A refusal names a rank only when the guard has caught its device a second time.
_STRIKES = {"refusal": 3, "device_error": 2, "unconnected": 2, "death": 1, "exception": 1, "hang": 1}


class Blame:
    def __init__(self) -> None:
        self._strikes: Counter[str] = Counter()
        self._dropped_for: dict[str, str] = {}
        self.cleared: set[str] = set()
        """Nodes that were dropped for an exception which then came on another node too."""

    def nodes_to_drop(self, hosts: Sequence[str], accounts: Sequence[Account], has_spare: bool) -> dict[str, str]:
        """After a round on these hosts, from those that gave an account of it. Each comes with its reason."""
        dropped = {}
        for verdicts in zip_longest(*(each.verdicts for each in accounts)):
            causes: list[Verdict] = root_causes([each for each in verdicts if each])
            blamed, cause = {hosts[rank // accounts[0].local_size] for each in causes for rank in each.ranks}, causes[0]
            error = cause.summary.partition(" failed with ")[2] if cause.kind == "exception" else ""
            if error in self._dropped_for:
                self.cleared.add(self._dropped_for[error])
            # What strikes several nodes at once is the program's fault. So is, most likely, a lone node's exception.
            elif len(blamed) == 1 and (cause.kind != "exception" or len(hosts) > 1 or has_spare):
                (host,) = blamed
                self._strikes[host] += _STRIKES.get(cause.kind, 0)
                if self._strikes[host] > _STRIKES_ALLOWED:
                    dropped[host] = f"training keeps failing on it: {cause.summary.partition('. ')[0]}"
                    self._dropped_for |= {error: host} if error else {}
        return dropped
