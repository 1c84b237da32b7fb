"""The batch, the optimizer and the rate at each update, worked out as train.py does."""

import math
from collections.abc import Callable
from typing import Any

from pretrain.errors import InputError, counted
from pretrain.from_timm.draft import Draft

_TIMMS_SCHEDULE = "pretrain.optim.timm_schedule.TimmSchedule"
_CYCLES = {"cycle_limit": "lr_cycle_limit", "cycle_mul": "lr_cycle_mul", "cycle_decay": "lr_cycle_decay"}
_COOLDOWN = {"cooldown_epochs": "cooldown_epochs"}
_OF_STABLE = {"decay_epochs": "decay_epochs", "decay_fn": "lr_decay_fn", **_COOLDOWN}
# For each of timm's schedules: the arguments of its factory that it uses, and their names in train.py.
_OPTIONS_OF = {
    "cosine": {**_CYCLES, **_COOLDOWN, "k_decay": "lr_k_decay"},
    "tanh": {**_CYCLES, **_COOLDOWN},
    "poly": {**_CYCLES, **_COOLDOWN, "k_decay": "lr_k_decay", "decay_rate": "decay_rate"},
    "step": {"decay_epochs": "decay_epochs", "decay_rate": "decay_rate"},
    "multistep": {"decay_milestones": "decay_milestones", "decay_rate": "decay_rate"},
    "constant": {},
    "wsd": _OF_STABLE,
    "rsqrt": {**_OF_STABLE, "stable_timescale": "lr_stable_timescale"},
}
_NOISE = {"noise": "lr_noise", "noise_pct": "lr_noise_pct", "noise_std": "lr_noise_std", "noise_seed": "seed"}
_STREAMED = ("wds/", "tfds/", "hfids/")
_REPEATS_ROUND_TO = 256
_MOST_CYCLES = 1000


def convert_optimizer(draft: Draft) -> None:
    args = draft.args
    name, keywords = args["opt"].lower(), dict(args["opt_kwargs"])
    if name.startswith("fused"):
        name = name.removeprefix("fused")
        draft.notes.append(f"{args.shown('opt')} needs apex, so {name} takes its place")
    is_sgd = name in ("sgd", "nesterov", "momentum")
    chosen: Any = "sgd" if is_sgd else name
    draft.carry("weight_decay", "model.weight_decay")
    if is_sgd:
        draft.carry("momentum", "model.momentum")
        draft.put("model.nesterov", keywords.pop("nesterov", name != "momentum"), "opt_kwargs")
        draft.pass_over("opt_eps opt_betas", "SGD does not take that")
    elif name in ("adamw", "lamb"):
        draft.put("model.betas", keywords.pop("betas", args["opt_betas"] or [0.9, 0.999]), "opt_betas")
        draft.put("model.eps", keywords.pop("eps", args["opt_eps"] or (1e-6 if name == "lamb" else 1e-8)), "opt_eps")
        draft.pass_over("momentum", f"{name} does not take that")
    else:
        draft.carry_changed("momentum", "model.momentum")
        keywords = {each: args[f"opt_{each}"] for each in ("eps", "betas") if args[f"opt_{each}"]} | keywords
    if name == "muon":  # ours has other defaults, and leaves the head and the first layer to AdamW
        chosen, keywords = {"class_path": "timm.optim.Muon", "init_args": {"momentum": args["momentum"]} | keywords}, {}
    draft.put("model.optimizer", chosen)
    if keywords:
        draft.put("model.optimizer_kwargs", keywords)
    draft.carry("layer_decay", "model.layer_decay")
    if args["clip_grad"] is None:
        draft.pass_over("clip_mode", "nothing is clipped")
    elif args["clip_mode"] in ("norm", "value"):
        draft.carry("clip_grad", "trainer.gradient_clip_val")
        draft.carry("clip_mode", "trainer.gradient_clip_algorithm")
    else:
        draft.lose("clip_grad clip_mode", "gradients are clipped only by norm or value, so here not at all")


def convert_batch_and_rate(draft: Draft) -> None:
    args = draft.args
    for name in ("batch_size", "epochs", "lr_base_size", "lr_cycle_limit", "lr_cycle_mul"):
        if args.given.get(name) is not None and args.given[name] <= 0:
            raise InputError(f"{args.shown(name)} must be above 0.")
    accumulation = max(1, args["grad_accum_steps"])
    batch = args["batch_size"] * draft.gpus * accumulation
    draft.put("data.global_batch_size", batch, "batch_size", "grad_accum_steps")
    draft.carry("batch_size", "data.micro_batch_size")  # which is what BatchNorm sees
    product = f"{args['batch_size']:,} x {counted(draft.gpus, 'GPU')}" + f" x {accumulation:,}" * (accumulation > 1)
    draft.notes.append(f"the global batch is {batch:,}: {product}")
    if rate := args["lr"]:
        draft.pass_over("lr_base lr_base_size lr_base_scale", "--lr replaces that")
    else:
        is_adaptive = any(part in args["opt"].lower() for part in ("ada", "lamb"))
        is_root = args["lr_base_scale"] == "sqrt" if args["lr_base_scale"] else is_adaptive
        ratio = batch / args["lr_base_size"]
        rate = args["lr_base"] * (ratio**0.5 if is_root else ratio)
        scale = f"{'sqrt' * is_root}({batch} / {args['lr_base_size']})"
        draft.notes.append(f"the learning rate is {args['lr_base']:g} x {scale}")
    if rate <= 0:
        raise InputError(f"the learning rate comes to {rate:g}. Give an --lr above 0.")
    draft.put("model.lr", rate)


def convert_schedule(draft: Draft, images: Callable[[], int | None]) -> None:
    """`images` counts the training set, if it can."""
    args, kind = draft.args, draft.args["sched"]
    if kind not in (*_OPTIONS_OF, "none"):
        draft.lose("sched patience_epochs decay_rate", "that schedule does not exist here, so it is a cosine")
        kind = "cosine"
    options: dict[str, Any] = {"sched": "constant"}
    warmup = 0 if kind == "none" else args["warmup_epochs"]
    if kind != "none":
        names = _OPTIONS_OF[kind] | (_NOISE if args["lr_noise"] else {})
        options = {
            "sched": kind,
            "step_on_epochs": not args["sched_on_updates"],
            "warmup_prefix": args["warmup_prefix"],
        }
        options |= {key: args[name] for key, name in names.items() if args[name] is not None}
    if kind in ("wsd", "rsqrt") and not args.given.get("decay_epochs"):
        del options["decay_epochs"]  # their own default is a share of the run
    if options.get("cycle_limit") == 1:
        options = {key: value for key, value in options.items() if key not in _CYCLES}
        draft.pass_over("lr_cycle_decay lr_cycle_mul", "there is only one cycle")
    elif options.get("cycle_limit", 0) > _MOST_CYCLES:
        raise InputError(f"{args.shown('lr_cycle_limit')} is more than the {_MOST_CYCLES:,} that can be converted.")
    elif "cycle_limit" in options and args.is_before_0_5:
        options["cycle_decay"] = args["decay_rate"]
    options = {
        key: value for key, value in options.items() if (key, value) not in (("k_decay", 1), ("cooldown_epochs", 0))
    }
    _bounds(draft, has_start=warmup > 0, has_end="cooldown_epochs" in _OPTIONS_OF.get(kind, ()))
    try:
        cycles = sum(options.get("cycle_mul", 1) ** at for at in range(options.get("cycle_limit", 1)))
        epochs = math.floor(args["epochs"] * cycles) + options.get("cooldown_epochs", 0)
    except OverflowError:
        raise InputError(f"{args.shown('lr_cycle_mul', 'lr_cycle_limit')} would never end. Lower them.") from None
    epochs += warmup * options.get("warmup_prefix", 0)
    if epochs != args["epochs"]:
        draft.notes.append(f"with its warm-up, cycles and cooldown, timm trains for {epochs:,} epochs")
    if updates := _longer_epoch(draft, images):
        options["updates_per_epoch"] = updates
        draft.put("trainer.max_steps", epochs * updates, "epochs")
        draft.put("model.warmup_steps", warmup * updates, "warmup_epochs")
        draft.put("trainer.val_check_interval", args["val_interval"] * updates, "val_interval")
    else:
        draft.put("trainer.max_epochs", epochs, "epochs")
        draft.put("model.warmup_epochs", warmup, "warmup_epochs")
        draft.carry("val_interval", "trainer.check_val_every_n_epoch")
    if (
        kind == "cosine"
        and args["sched_on_updates"]
        and not options.keys() & {"cooldown_epochs", "k_decay", *_CYCLES, *_NOISE}
    ):
        draft.put("model.schedule", "cosine_after_warmup" if args["warmup_prefix"] else "cosine")
    else:
        draft.put("model.schedule", {"class_path": _TIMMS_SCHEDULE, "init_args": options})
    unused = {name for each in (*_OPTIONS_OF.values(), _NOISE) for name in each.values()} | {"patience_epochs"}
    unused |= {"warmup_epochs", "warmup_prefix", "sched_on_updates", "warmup_lr", "min_lr"}
    draft.pass_over(" ".join(args.unseen(unused)), "timm does not use that with this schedule")


def _bounds(draft: Draft, has_start: bool, has_end: bool) -> None:
    for name, is_used in (("warmup_lr", has_start), ("min_lr", has_end)):
        if is_used:
            rate, peak = draft.args[name], draft.values["model.lr"]
            draft.put(f"model.{name}", min(rate, peak), name)
            draft.losses += [f"{draft.args.shown(name)}: it cannot be above model.lr, so it is that"] * (rate > peak)


def _longer_epoch(draft: Draft, images: Callable[[], int | None]) -> int | None:
    """The updates in timm's epoch, if more than in ours. It pads each GPU's share, and ends on a short update."""
    args, gpus = draft.args, draft.gpus
    accumulation, repeats = max(1, args["grad_accum_steps"]), args["aug_repeats"]
    is_streamed = (args["dataset"] or "").lower().startswith(_STREAMED)
    if gpus == accumulation == 1 and not is_streamed:
        return None
    if not (count := images()):
        is_likely = accumulation > 1 or repeats or is_streamed
        how = "a few updates more or fewer" if is_likely else "one update more, though seldom,"
        draft.notes.append(f"timm may have {how} in an epoch. To match that, give the training set's size in --images")
        return None
    share = -(-count // gpus)
    if is_streamed:  # each worker fills its last batch
        whole = max(1, args["workers"]) * args["batch_size"]
        share = -(-share // whole) * whole
    elif repeats and count >= _REPEATS_ROUND_TO:
        share = count // _REPEATS_ROUND_TO * _REPEATS_ROUND_TO // gpus
    theirs = -(-(share // args["batch_size"]) // accumulation)
    ours = count // (args["batch_size"] * gpus * accumulation)
    if theirs != ours:
        draft.notes.append(
            f"of {count:,} images timm makes {theirs:,} updates an epoch, not {ours:,}; so does this run"
        )
    if theirs < ours:
        draft.put("trainer.limit_train_batches", theirs)
    return theirs if theirs > ours else None
