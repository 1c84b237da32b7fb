"""Runs what the README and the pages show, in order, in a reader's folder."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from pretrain.cli.main import main
from tests.commands import ROOT, pretrain, result
from tests.launch.clusters import running_cluster
from tests.launch.shell import environment
from tests.manual.lab import write_images, write_small_recipes
from tests.manual.pages import PAGES, blocks

# What a reader has and this machine lacks, and what would take hours.
STAND_INS = {
    r"^singularity exec (--nv )?pretrain.sif ": "",
    r"^\.venv/bin/": "",
    r"^export PRETRAIN_IMAGE=.*": "true",
    r"hf-hub:\S+|WEIGHTS|RUN_DIR": "runs/earlier",
    r"runs/a\b|runs/visualatom-21k$": "runs/earlier",
    r"milestone-00010000": "last",
    r"--run_dir runs/b": r"\g<0> --trainer.max_steps 3",
    r"list runs/folder": "list photos --held_out_share 0.1",
    r"SOURCE": "photos",
    r"photos/(train|val)": r"data/imagenet/\1",
    r"OUT_DIR.*": "out",
    r"\bFILE\b": "smoke",
    r" /data/": " data/",
    r"~/": "./",
    r"--budget 10m": "--budget 60s --search speed.prefetch",
    r"--data.start_image_size 128": r"\g<0> --data.image_size 224",
    r"fit --config deit.yaml": r"\g<0> --dry_run --data.global_batch_size 8",
    r"^launch/submit.sh .*": r"\g<0> --dry_run --quick",
    r"^(launch/campaign.sh|pretrain campaign) (check|run) .*": r"\g<0> --quick",
}
NOT_HERE = {
    r"--gpus free:|^docker run |make gpu-check": "needs a GPU",
    r"^(sbatch|qsub|qstat|tail -f|nohup launch/campaign.sh run) |report runs/campaigns/table": "see tests of clusters",
    r"^(apptainer|singularity) build |pytest -m image": ".ci/run does that",
    r"^hf download ": "tests/models/test_hub.py does that",
    r"^python -m benchmarks": "takes up to an hour",
}


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    write_small_recipes(folder)
    write_images(folder)
    shutil.copytree(ROOT / "launch", folder / "launch")
    (folder / "lab").mkdir()
    (folder / "output/train/deit").mkdir(parents=True)
    (folder / "output/train/deit/args.yaml").write_text("{data_dir: data/imagenet, model: test_vit, batch_size: 2}")
    for name in ("mine.yaml", "lab/wandb.yaml"):
        (folder / name).write_text("trainer: {max_steps: 1}")
    (folder / "configs/campaigns/demo.yaml").write_text(
        "{site: local, gpu_budget: 1, poll_every: 0.2s, runs: [{name: a, gpus: 0, config: smoke}]}"
    )
    photos = ["--data.train", folder / "photos", "--data.val", folder / "data/imagenet/val"]
    pretrain("fit", "--config", folder / "configs/imagenet-1k.yaml", *photos, "--run_dir", folder / "runs/earlier")
    return folder


def _run(command, env):
    if any(re.search(pattern, command) for pattern in NOT_HERE):
        return
    for pattern, stand_in in STAND_INS.items():
        command = re.sub(pattern, stand_in, command)
    program, *words = shlex.split(command)
    if program == "make":  # of a target's recipe, only the calls of pretrain are run
        recipe = subprocess.check_output(["make", "-snC", ROOT, "-o", ".venv/installed", "SINGULARITY=x", *words])
        for line in re.findall(r"^\.venv/bin/pretrain .*", recipe.decode(), re.MULTILINE):
            _run(line, env)
    elif program == "pretrain" and ">" not in words:
        pretrain(*words, env=env)
    else:
        done = subprocess.run(["bash", "-c", command], env=os.environ | env, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("page", [page for page in PAGES if any(each.commands() for each in blocks(page))])
def test_the_commands_of_a_page_work(page, prepared, tmp_path):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    env = {"PRETRAIN_IMAGE": "", "PATH": environment()["PATH"]}
    for block in blocks(page):
        if name := block.file_name():
            Path(name).write_text(block.text)
            if name.endswith(".yaml") and "\nruns:" not in block.text:
                assert main(["fit", "--config", name, "--print_config"]) == 0
        for command in block.commands():
            _run(command, env)


@pytest.mark.cluster
def test_the_readmes_image_and_job_work_as_written_on_slurm():
    commands = [each for block in blocks("README") for each in block.commands()]
    script = commands[commands.index("make image") + 1 :]
    with running_cluster("slurm") as cluster:
        if not cluster.image:
            pytest.skip("needs an image in PRETRAIN_TEST_IMAGE")
        (cluster.home / "pretrain.sif").symlink_to(cluster.image)
        shutil.rmtree(cluster.home / "launch")
        write_small_recipes(cluster.home)
        cluster.do("run", "bash", "-ec", "\n".join(script))
        cluster.until_ended()
        for name in ("smoke", "visualatom-21k-tiny"):
            assert result(cluster.home / "runs" / name)["status"] == "finished"
        assert "NumNodes=2 NumCPUs=16 " in cluster.do("run", "scontrol", "show", "job").stdout
