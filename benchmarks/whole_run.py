"""`pretrain fit` on a CPU beside a timm loop, from the process's start to its saved checkpoint; and beside a bare loop.

All train in fp32 on all cores. timm takes the better of two layouts; we take our defaults and, where data is
the limit, also a worker for each core like timm.
"""

import argparse
import compileall
import tempfile
from pathlib import Path
from statistics import median

import pretrain
from benchmarks.images import with_links, write_photos
from benchmarks.race import all_started, race, race_to_the_end, times_as_fast, warm_up
from benchmarks.rivals import Task, pretrain_fit, timm_loop
from pretrain.host.process import usable_cores

VIT, SWIN = "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"
SLIM = {"patch_size": 32, "embed_dim": 64, "depth": 2, "num_heads": 2}
CASES = {
    "data": ("bound by data (patch 32, width 64, depth 2)", Task(VIT, 64, "fp32", "cpu", SLIM, steps=300)),
    "epochs": ("the same in 7.5 epochs of a set that fits in memory", Task(VIT, 64, "fp32", "cpu", SLIM, steps=300)),
    "vit": ("bound by compute (ViT-Tiny)", Task(VIT, 8, "fp32", "cpu", steps=80)),
    "swin": ("bound by compute (Swin-Tiny)", Task(SWIN, 4, "fp32", "cpu", steps=50)),
}
TURN_SECONDS = 4


def whole_run(title: str, task: Task, photos: Path) -> None:
    cores = usable_cores()
    layouts = [(cores, 1), (cores, cores)] if task.arch_kwargs else [(0, cores), (1, cores)]
    peers = [timm_loop(f"timm, workers {each[0]}, threads {each[1]}", task, photos, *each) for each in layouts]
    ours = [pretrain_fit("pretrain", task, photos)]
    if photos.name == "epochs":  # once the set is held, the model is the limit
        ours.append(pretrain_fit(f"pretrain, threads {cores}", task, photos, **{"speed.threads": cores}))
    elif task.arch_kwargs:
        ours.append(pretrain_fit(f"pretrain, workers {cores}", task, photos, cores, **{"data.num_workers": cores}))
    with all_started([*ours, *peers]):
        race_to_the_end([*ours, *peers], TURN_SECONDS)
    peer = min(peers, key=lambda each: median(each.paces))
    print(f"{title}, {task.steps * task.batch_size:,} images")
    for rival in (*ours, *peers):
        print(f"  {rival.name}: {rival.seconds:.1f} s; under way, {rival.speed()}")
    for rival in ours:
        whole = min(each.seconds for each in peers) / rival.seconds
        print(f"  {rival.name}: {whole:.2f}x; under way, {times_as_fast(rival, peer)}", flush=True)


def beside_a_bare_loop() -> None:
    task = Task(VIT, 8, "fp32", "cpu")
    rivals = ours, bare = pretrain_fit("pretrain", task, None), timm_loop("a bare loop", task, None)
    with all_started(rivals):
        warm_up(rivals)
        race(rivals, turns=51, seconds=2)
    print(f"ViT-Tiny on one batch\n  a bare loop: {bare.speed()}")
    print(f"  pretrain: {ours.speed()}; {times_as_fast(ours, bare)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*CASES, "bare"])
    only = parser.parse_args().only
    compileall.compile_dir(Path(pretrain.__file__).parent, quiet=1)  # as an install does, and has done for timm
    with tempfile.TemporaryDirectory() as scratch:
        own = write_photos(Path(scratch, "own"), 256)
        for name, case in CASES.items():
            if only in (None, name):
                whole_run(*case, with_links(own, Path(scratch, name), 10 if name == "epochs" else 80, classes=100))
    if only in (None, "bare"):
        beside_a_bare_loop()


if __name__ == "__main__":
    main()
