"""`pretrain probe` on one rank: the k-NN and linear scores of stored weights, which stay frozen."""

import json
from typing import Any

from pretrain.cluster.job import Job
from pretrain.data.probe_sets import ProbeSets
from pretrain.data.survey import survey
from pretrain.errors import InputError
from pretrain.evaluation.trained import Trained
from pretrain.metrics.probes import LinearProbe, effective_rank
from pretrain.models.network import feature_count
from pretrain.runs.scores import KNN, RANK, describe_scores
from pretrain.supervisor.heartbeat import Heartbeat
from pretrain.training.logging.plan import print_plan
from pretrain.training.probing import Prober
from pretrain.training.unreadable import lines_about

_MOST_ROWS_FOR_RANK = 25_000


def probe(job: Job, heart: Heartbeat) -> dict[str, Any]:
    """The first rank gives the scores."""
    trained = Trained.open(job)
    settings, module, is_first = trained.settings, trained.module, job.rank.index == 0
    sets = ProbeSets.open(settings)
    splits = {"train": sets.train, "val": sets.val}
    surveys = [survey(each.source, each.name, data=settings.data) for each in splits.values() if is_first]
    flaws = [line for each in surveys for line in each.warnings]
    task = [("features", f"{feature_count(module.network, settings):,} per image, from the frozen network")]
    task += [*((name, str(each)) for name, each in splits.items()), *(("warning", line) for line in flaws)]
    trained.print_plan(task, sets.notes())
    if settings.dry_run:
        return {}
    trained.take_device(heart)
    device = trained.hardware.device.torch_device
    prober = Prober(module.to(device), trained.hardware, job.rank, heart.beat)
    train, val = (prober.features(module.network, each) for each in splits.values())
    if not all(each.features.isfinite().all() for each in (train, val)):
        raise InputError("the network's features are not finite. Try --trainer.precision fp32.")
    scores = {KNN: prober.knn_top1(train, val, sets.classes)}
    if not is_first:
        return {}
    with heart.excused():
        linear = LinearProbe(train.to(device), sets.classes)
    scores["linear_top1"] = 100 * linear.hits(val.to(device)) / len(val.labels)
    scores[RANK] = effective_rank(val.features[:: -(-len(val.labels) // _MOST_ROWS_FOR_RANK)])
    scores["val_samples"] = len(val.labels)
    scores |= {"val_unreadable": lacking} if (lacking := sets.val.samples - len(val.labels)) else {}
    left_out = lines_about(sorted(prober.unreadable), "val")
    print_plan([*(("warning", line) for line in left_out), ("result", describe_scores(scores))])
    scores |= {"train_samples": len(train.labels), "linear_penalty": linear.penalty}
    print(json.dumps(scores))
    return scores
