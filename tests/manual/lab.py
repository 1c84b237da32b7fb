"""A reader's folder, with all that the manual's commands name. Its configs/ has each recipe, cut down to two steps."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
from PIL import Image

from pretrain.settings.configs import SHIPPED_CONFIGS, names_in
from tests.samples import encoded, fashion, write_folders

_SMALL = {
    "model": {"warmup_steps": 1},
    "data": {"image_size": 32, "global_batch_size": 8, "num_workers": 0},
    "trainer": {"accelerator": "cpu", "max_steps": 2, "limit_val_batches": 1},
    "job": {"check_nodes": False},
}
_NETWORK = {"arch": "vit_tiny_patch16_224", "arch_kwargs": {"depth": 1, "embed_dim": 16, "num_heads": 2}}


def write_small_recipes(folder):
    for name in names_in(SHIPPED_CONFIGS):
        shipped, own = SHIPPED_CONFIGS / f"{name}.yaml", Path(folder, "configs", f"{name}.yaml")
        own.parent.mkdir(parents=True, exist_ok=True)
        if name.startswith(("parts/", "campaigns/")):
            own.write_bytes(shipped.read_bytes())
        else:
            model = _SMALL["model"] | ({} if "finetune/" in name else _NETWORK)
            data = _SMALL["data"] | ({"train": "photos", "val": "photos"} if "cifar" in name else {})
            is_taught = "teacher:" in shipped.read_text()
            objective = {"teacher": str(Path(folder, "runs/earlier")), "teacher_settings": None} if is_taught else {}
            # A recipe may extend the shipped one of its own name.
            content = {"extends": name, **_SMALL, "model": model, "data": data}
            own.write_text(json.dumps(content | ({"objective": objective} if objective else {})))


def write_images(folder):
    images, labels = fashion("t10k", 40)
    for name in ("photos", "data/imagenet/train", "data/imagenet/val"):
        write_folders(Path(folder, name), images, labels % 2)
    write_folders(Path(folder, "new-photos"), images[:3], labels[:3])
    Path(folder, "scans").mkdir()
    for at, image in enumerate(images[:16]):
        Image.fromarray(image).save(Path(folder, "scans", f"{at}.png"))
    rows = [f"photos/{label % 2}/{at:05}.png,{label % 2},{at % 5}\n" for at, label in enumerate(labels)]
    Path(folder, "labels.csv").write_text("".join(["path,label,fold\n", *rows]))
    tags = [f"{row.split(',')[0]},{['cat', 'cat;dog', '', 'dog'][at % 4]},p{at // 3}\n" for at, row in enumerate(rows)]
    Path(folder, "tags.csv").write_text("".join(["path,tags,patient\n", *tags]))
    flowers = {"image": [{"bytes": encoded(each)} for each in images], "label": labels % 2}
    Path(folder, "flowers/data").mkdir(parents=True)
    for split in ("train", "validation", "test"):
        path = Path(folder, f"flowers/data/{split}-00000-of-00001.parquet")
        pq.write_table(pa.table(flowers | {"colours": [["red"], ["red", "blue"]] * 20}), path)
    for at, image in enumerate(images):
        Path(folder, "cells", str(at % 2)).mkdir(parents=True, exist_ok=True)
        planes = image * np.arange(1, 6, dtype=np.uint16)[:, None, None]
        tifffile.imwrite(Path(folder, "cells", str(at % 2), f"{at}.tif"), planes, imagej=True)
    np.savez(Path(folder, "scans.npz"), images=images, labels=labels)
