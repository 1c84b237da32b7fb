"""The model, its first weights and its input. Only here may timm be imported, for what the arguments leave to it."""

import re
from functools import cached_property
from statistics import fmean
from typing import Any

from pretrain.errors import InputError, gist_of, suggest
from pretrain.from_timm.draft import Draft

_KEYWORDS = {"drop": "drop_rate", "gp": "global_pool", "drop_block": "drop_block_rate"}
_KEYWORDS |= {"bn_momentum": "bn_momentum", "bn_eps": "bn_eps"}
_STORED = re.compile(r"(?:hf[-_]hub:|local-dir:)(.*)")


class _Published:
    """What timm knows about a model. The first question imports torch."""

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def config(self) -> dict[str, Any]:
        if _STORED.match(self.name):  # `fit` takes it from the weights
            return {}
        import timm

        if not timm.is_model(self.name):
            raise InputError(f"--model: timm has no model {self.name}.{suggest(self.name, timm.list_models())}")
        try:
            return (timm.models.get_pretrained_cfg(self.name) or timm.models.PretrainedCfg()).to_dict()
        except RuntimeError:
            hint = suggest(self.name, timm.list_models(f"{self.name.partition('.')[0]}*", include_tags=True))
            raise InputError(f"--model: timm has no weights named {self.name}.{hint}") from None

    def drop_path(self) -> float:
        """Swin's is 0.1, and only the model's code says so."""
        if not self.config:
            return 0.0
        import timm
        import torch

        try:
            with torch.device("meta"):
                modules = list(timm.create_model(self.name).modules())
        except (RuntimeError, NotImplementedError) as error:
            raise InputError(
                f"cannot look up the drop path of {self.name}: {gist_of(error)}. Give --drop-path."
            ) from None
        return round(max((each.drop_prob for each in modules if type(each).__name__ == "DropPath"), default=0.0), 6)


def convert_model(draft: Draft) -> None:
    args = draft.args
    published, keywords = _Published(args["model"]), dict(args["model_kwargs"])
    if not _STORED.match(args["model"]):
        draft.carry("model", "model.arch")
    elif not args["pretrained"]:
        raise InputError(f"--model {args['model']} has no --pretrained, so give the name of its architecture instead.")
    _first_weights(draft, published)
    size = _input(draft, published)
    if (own_size := keywords.pop("img_size", size)) not in (size, [size, size]):
        draft.losses.append(f"--model-kwargs img_size={own_size}: the model is built for the images' size, {size}")
    elif "img_size" in args["model_kwargs"] and (swin := re.match(r"swin.*_window(\d+)_\d+(\.|$)", args["model"])):
        keywords.setdefault("window_size", int(swin[1]))  # timm keeps it, where ours would grow with the image
    keywords |= {keyword: args[name] for name, keyword in _KEYWORDS.items() if args[name] is not None}
    keywords |= {"bn_momentum": 0.01, "bn_eps": 1e-3} if args["bn_tf"] else {}
    former = args["drop_connect"] if args.is_before_0_8 else None
    if former is None or args["drop_path"] is not None:
        draft.pass_over("drop_connect", "train.py no longer reads that, only --drop-path")
    rates = (args["drop_path"], former, keywords.pop("drop_path_rate", None))
    rate = next((each for each in rates if each is not None), None)
    draft.put("model.arch_kwargs", keywords)
    draft.put("model.drop_path", published.drop_path() if rate is None else rate)


def _first_weights(draft: Draft, published: _Published) -> None:
    args = draft.args
    if args["initial_checkpoint"]:
        draft.carry("initial_checkpoint", "model.init_from")
        draft.put("model.keep_head", True)
        draft.pass_over("pretrained pretrained_path", "--initial-checkpoint replaces those weights")
        draft.notes.append("timm takes that checkpoint's moving average if it has one; then set model.init_from_ema")
    elif not args["pretrained"]:
        draft.pass_over("pretrained_path", "timm does not read it without --pretrained")
    elif args["pretrained_path"]:
        draft.carry("pretrained_path", "model.init_from")
        draft.put("model.keep_head", False)
    elif stored := _STORED.match(name := args["model"]):
        draft.put("model.init_from", stored[1] if name.startswith("local") else f"hf-hub:{stored[1]}")
        draft.notes.append("the model, and what the arguments do not say about its input, come from those weights")
    elif "." in name or published.config["tag"]:
        draft.put("model.init_from", name if "." in name else f"{name}.{published.config['tag']}")
    else:
        raise InputError(f"--pretrained: timm has no weights for {name}. Choose another model, or drop that flag.")


def _input(draft: Draft, published: _Published) -> Any:
    """Returns the image size."""
    args = draft.args
    if (shape := args["input_size"]) and len(shape) != 3:
        raise InputError(f"{args.shown('input_size')} needs three numbers: channels, height and width.")
    channels = shape[0] if shape else args["in_chans"] or 3
    if shape:
        draft.pass_over("img_size in_chans", "--input-size replaces that")
    if sides := shape or [args["img_size"]] * 3 * bool(args["img_size"]) or published.config.get("input_size"):
        draft.put("data.image_size", sides[1] if sides[1] == sides[2] else list(sides[1:]))
    for name in ("mean", "std"):
        if values := args[name] or published.config.get(name):
            if args[name] and len(values) not in (1, channels):
                raise InputError(f"{args.shown(name)} needs one value, or one for each of {channels} channels.")
            fitting = list(values) if len(values) == channels else [fmean(values)] * min(channels, 10**4)
            draft.put(f"data.{name}", fitting, name)
    if channels not in (1, 3):
        draft.put("data.value_range", [0, 255])
        draft.notes.append("the pixels are taken to have 8 bits. For deeper ones, change data.value_range")
    if args["input_img_mode"] not in (None, {1: "L", 3: "RGB"}.get(channels)):
        draft.lose("input_img_mode", "images get as many channels as data.mean has")
    if crop := args["crop_pct"] or published.config.get("crop_pct"):
        draft.put("data.eval_crop", min(crop, 1.0), "crop_pct")
        draft.losses += [f"--crop-pct {crop}: validation pads no image, so data.eval_crop is 1"] * (crop > 1)
    draft.put("data.eval_crop_mode", args["crop_mode"] or "center", "crop_mode")
    if interpolation := args["interpolation"] or published.config.get("interpolation"):
        draft.put("data.eval_interpolation", interpolation, *args.changed("interpolation"))
    return draft.values.get("data.image_size")
