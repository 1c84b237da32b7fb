"""Has a job's nodes prove themselves, each alone and then with its neighbours, and dismisses those that fail."""

from collections.abc import Callable, Mapping
from statistics import median

from pretrain.errors import NETWORK_ADVICE, some_of
from pretrain.jobs import decisions
from pretrain.jobs.agent_pool import AgentPool
from pretrain.jobs.channel import Message
from pretrain.jobs.decisions import Pair

_CHECK_SECONDS = 600  # the first import of torch from a busy shared disk takes minutes
_PAIR_SECONDS, _SECONDS_A_GPU = 90, 15

Ask = Callable[[Mapping[str, Message], float], dict[str, Message]]


class NodeChecks:
    def __init__(self, pool: AgentPool, ask: Ask, meeting_places: Callable[[list[str]], dict[str, Message]]) -> None:
        self.pool, self._ask, self._meeting_places = pool, ask, meeting_places
        self.gpus: dict[str, int] = {}
        self.lack_input: set[str] = set()
        self.slow: dict[str, str] = {}

    def run(self) -> None:
        self._check_each()
        self._check_pairs()

    def _check_each(self) -> None:
        answers = self._ask({host: {"do": "check"} for host in self.pool.present}, _CHECK_SECONDS)
        for host in self.pool.present:
            answer = answers.get(host, {"problem": f"its check did not end within {_CHECK_SECONDS} s"})
            if answer.get("warning"):
                say(f"warning: {host}: {answer['warning']}")
            if answer.get("lacks_input"):
                self.lack_input.add(host)
            if answer.get("problem"):
                self.pool.dismiss(host, answer["problem"])
            elif answer.get("links"):
                say(f"{host}: {answer['links']}")
        gpus = {host: answers[host]["gpus"] for host in self.pool.present}
        for host, why in decisions.lagging_nodes(gpus).items():
            self.pool.dismiss(host, why)
        self.gpus = {host: len(own) for host, own in gpus.items()}

    def _check_pairs(self) -> None:
        hosts = self.pool.present
        gpus = min((self.gpus[host] for host in hosts), default=0)
        met: dict[Pair, list[Message]] = {}
        for pairs in decisions.ring_rounds(hosts):
            places = self._meeting_places([first for first, _ in pairs])
            orders = {
                host: {"do": "meet", "gpus": gpus, "meeting": {"rank": rank, **places[pair[0]]}}
                for pair in pairs
                for rank, host in enumerate(pair)
                if pair[0] in places
            }
            answers = self._ask(orders, _PAIR_SECONDS + _SECONDS_A_GPU * gpus)
            met |= {pair: [answers.get(host, {"problem": "no answer"}) for host in pair] for pair in pairs}
        self._judge_links(met)

    def _judge_links(self, met: dict[Pair, list[Message]]) -> None:
        problems = {pair: next(filter(None, (each.get("problem") for each in both)), "") for pair, both in met.items()}
        for host in decisions.cut_off_nodes(self.pool.present, {pair: not why for pair, why in problems.items()}):
            why = next(why for pair, why in problems.items() if host in pair)
            self.pool.dismiss(host, f"an all-reduce with its neighbours failed: {why}. {NETWORK_ADVICE}")
        for pair, why in problems.items():
            if why and set(pair) <= set(self.pool.present):
                say(f"warning: an all-reduce between {' and '.join(pair)} failed, though each reaches another: {why}")
        speeds = {pair: met[pair][0]["speeds"] for pair, why in problems.items() if not why}
        if every := [speed for each in speeds.values() for speed in each]:
            say(f"all-reduce between nodes: {median(every):.3g} GB/s, from {min(every):.3g} to {max(every):.3g}")
        self.slow = decisions.slow_links(speeds)
        for host, why in self.slow.items():
            say(f"warning: {host} is slow on the network: {why}. All nodes wait for it; report it, or exclude it")
        on_tcp = [host for pair, both in met.items() for host, each in zip(pair, both, strict=True) if each.get("tcp")]
        if on_tcp:
            say(
                f"warning: NCCL uses plain TCP on {some_of(dict.fromkeys(on_tcp))}. If the cluster has InfiniBand or "
                "the like, that is many times slower: check NCCL_IB_DISABLE, NCCL_IB_HCA and `ibv_devinfo` in the image"
            )


def say(line: str) -> None:
    print(f"job: {line}", flush=True)
