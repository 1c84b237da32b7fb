"""Where the images are, and how they are augmented."""

import os
from pathlib import Path

from pretrain.from_timm.draft import Draft
from pretrain.host.paths import user_path

_FOLDERS = (None, "folder", "torch/image_folder", "torch/folder", "torch/imagenet")
_PUBLIC = {f"torch/{name}": name.replace("_", "-") for name in ("cifar10", "cifar100", "mnist", "fashion_mnist")}
_SYNONYMS = (("train", "training"), ("val", "valid", "validation", "eval", "evaluation"))
_TIMMS_IMAGES = (".png", ".jpg", ".jpeg")
_ERASING = {"pixel": "noise", "const": "constant"}


def convert_sources(draft: Draft) -> Path | None:
    """Returns the training set's folder, if it is one of classes and is on this machine."""
    args = draft.args
    root, kind, folder = args["data_dir"] or args["data"], args["dataset"] and args["dataset"].lower(), None
    splits = {"data.train": args["train_split"] or ""} | ({"data.val": args["val_split"]} if args["val_split"] else {})
    if kind in _PUBLIC:
        for key, split in splits.items():
            draft.put(key, _PUBLIC[kind] + ("-train" if split in _SYNONYMS[0] else "-test"))
        draft.pass_over("data_dir data dataset_download", "a public set is found or downloaded by its name")
    elif root and kind and kind.startswith("wds/"):
        for key, split in splits.items():
            draft.put(key, os.path.join(root, split.partition("|")[0] if ".tar" in split else f"*{split}*.tar"))
        draft.notes.append("the shards' names are a guess from the splits'. Check data.train and data.val")
    elif root and kind in _FOLDERS:
        for key, split in splits.items():
            draft.put(key, _split_folder(draft, root, split))
        if not os.path.isdir(folder := user_path(draft.values["data.train"])):
            draft.notes.append(f"{root} is no folder here, so data.train and data.val are guesses. Check them")
            folder = None
    else:
        shown = args.shown(*args.changed("dataset", "data_dir", "data", "train_split", "val_split")) or "--data-dir"
        draft.losses.append(f"{shown}: set data.train and data.val to folders, shards, tables or Parquet files")
    _classes(draft, folder)
    return folder


def _split_folder(draft: Draft, root: str, split: str) -> str:
    """timm tries the split's synonyms too, and then takes the root."""
    names = [split, *next((each for each in _SYNONYMS if split in each), ())]
    if not os.path.isdir(user_path(root)):
        return root if root.endswith(".tar") else os.path.join(root, "val" if split == "validation" else split)
    if (name := next((each for each in names if os.path.exists(user_path(root) / each)), None)) is None:
        draft.notes.append(f"{root} has no folder {split}, so timm takes all of {root} for that split")
    return os.path.join(root, name) if name else root


def _classes(draft: Draft, folder: Path | None) -> None:
    head = draft.args["num_classes"]
    found = folder and sum(os.path.isdir(each) for each in folder.glob("[!.]*"))
    if head is not None and (not found or head == found):
        draft.carry("num_classes", "data.num_classes")
    elif head is not None:
        draft.lose("num_classes", f"the head gets one output for each of the data's {found:,} classes")
    elif found != 1000:
        draft.notes.append("the head gets one output for each class of the data, where timm keeps the model's own")


def count_images(folder: Path) -> int:
    return sum(
        name.lower().endswith(_TIMMS_IMAGES) for *_, names in os.walk(folder, followlinks=True) for name in names
    )


def convert_augmentation(draft: Draft) -> None:
    args = draft.args
    mixes, repeats = args["mixup"] > 0 or args["cutmix"] > 0 or args["cutmix_minmax"], args["aug_repeats"] or 1
    if args["no_aug"]:
        _without_augmentation(draft, needs_some=mixes or repeats != 1)
    else:
        _of_one_image(draft)
    if draft.values.get("data.augment.enabled", True):
        draft.put("data.augment.repeats", int(repeats) if repeats == int(repeats) else repeats, "aug_repeats")
        draft.carry("mixup", "data.augment.mixup_alpha")
        draft.put("data.augment.cutmix_alpha", 1.0 if args["cutmix_minmax"] else args["cutmix"], "cutmix")
    if not mixes:
        draft.pass_over("mixup_prob mixup_switch_prob mixup_mode mixup_elem mixup_off_epoch", "nothing is mixed")
        return
    draft.carry("mixup_prob", "data.augment.mix_prob")
    draft.carry("mixup_switch_prob", "data.augment.cutmix_share")
    draft.lose("cutmix_minmax", "CutMix draws its boxes with an alpha of 1")
    if (mode := "elem" if args["mixup_elem"] else args["mixup_mode"]) != "pair":
        draft.losses.append(f"--mixup-mode {mode}: each pair of images draws its own mix")


def _without_augmentation(draft: Draft, needs_some: bool) -> None:
    """timm's --no-aug leaves mixing and repeats on."""
    off = {"crop_area": None, "hflip": 0.0, "rand_augment": None, "erase_prob": 0.0}
    for name, value in (off if needs_some else {"enabled": False}).items():
        draft.put(f"data.augment.{name}", value)
    names = "scale ratio train_interpolation hflip vflip aa color_jitter color_jitter_prob grayscale_prob"
    draft.pass_over(f"{names} gaussian_blur_prob reprob remode recount", "--no-aug turns that off")
    if draft.values.get("data.eval_crop") != 1:
        draft.losses.append("--no-aug: training is cropped by data.eval_crop too, where timm takes the whole square")


def _of_one_image(draft: Draft) -> None:
    args, policy = draft.args, draft.args["aa"] or ""
    draft.carry("scale", "data.augment.crop_area")
    draft.carry("ratio", "data.augment.crop_ratio")
    draft.carry("train_interpolation", "data.augment.interpolation")
    draft.carry("hflip", "data.augment.hflip")
    draft.carry("vflip", "data.augment.vflip")
    is_rand = policy.startswith("rand") and "-t" not in policy
    draft.put("data.augment.rand_augment", policy if is_rand else None)
    if policy == "3a":
        draft.put("data.augment.three_augment", True)
    elif not is_rand:
        draft.lose("aa", "only RandAugment with its usual operations and 3a are here, so no policy is applied")
    if policy and "3a" not in policy:
        draft.pass_over("color_jitter color_jitter_prob", "timm leaves colour jitter out when --aa is on")
    elif jitter := args["color_jitter"]:
        amounts = jitter if isinstance(jitter, list) else [jitter] * 3
        draft.put("data.augment.colour_jitter", amounts + [0.0] * (len(amounts) == 3), "color_jitter")
        draft.carry("color_jitter_prob", "data.augment.jitter_prob")
    draft.carry("grayscale_prob", "data.augment.grey_prob")
    draft.carry("gaussian_blur_prob", "data.augment.blur_prob")
    draft.carry("reprob", "data.augment.erase_prob")
    if args["reprob"]:
        draft.put("data.augment.erase_mode", _ERASING.get(args["remode"], args["remode"]), "remode")
    else:
        draft.pass_over("remode recount resplit", "nothing is erased")
