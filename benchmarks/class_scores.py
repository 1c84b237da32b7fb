"""One core, a validation's scores by class against torchmetrics' macro F1, from the same logits. In CPU time."""

import argparse
import time
import tracemalloc
from functools import partial
from statistics import median

import torch
from torchmetrics.classification import MulticlassF1Score

from benchmarks.timing import ratio, take_turns, use_one_core
from pretrain.data.batch import Batch
from pretrain.metrics.per_class import OneLabel

_BATCH = 500


def ours(logits: torch.Tensor, labels: torch.Tensor) -> float:
    tally = OneLabel(logits.shape[1], logits.device)
    for part in labels:
        tally.add(Batch(part, part, part), logits)
    return tally.results().scores()["macro_f1"]


def theirs(logits: torch.Tensor, labels: torch.Tensor) -> float:
    metric = MulticlassF1Score(logits.shape[1])
    for part in labels:
        metric.update(logits, part)
    return 100 * metric.compute().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=21_000)
    parser.add_argument("--images", type=int, default=5_000)
    options = parser.parse_args()
    use_one_core()
    logits = torch.randn(_BATCH, options.classes)
    labels = torch.randint(options.classes, (10 * options.images // _BATCH, _BATCH))
    labels[:, ::2] = logits.argmax(1)[::2]
    few = labels[: options.images // _BATCH]
    assert abs(ours(logits, few[:1]) - theirs(logits, few[:1])) < 1e-3
    rivals = {"pretrain": partial(ours, logits, few), "torchmetrics": partial(theirs, logits, few)}
    rivals["pretrain, ten times the images"] = partial(ours, logits, labels)
    seconds = take_turns(rivals, 3, time.process_time)
    for name, each in seconds.items():
        print(f"{name}: {median(each):.2f} s")
    print(f"pretrain is {ratio(seconds['torchmetrics'], seconds['pretrain'])}")
    for each in (few, labels):
        tracemalloc.start()
        ours(logits, each)
        print(f"pretrain's arrays for {each.numel():,} images: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")
        tracemalloc.stop()


if __name__ == "__main__":
    main()
