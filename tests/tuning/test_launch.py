"""`--budget` makes the scripts in launch/ tune instead of train."""

from pathlib import Path

import pytest
import yaml

from tests.commands import TINY
from tests.faults import fault
from tests.launch.test_schedulers import cluster, on  # noqa: F401
from tests.launch.test_scripts import LAUNCH, script


def test_on_a_server():
    output = script(LAUNCH / "local.sh", *TINY, "--run_dir", "run", "--budget=1m", "--search", "speed.bucket_mb")
    assert "no gain" in output
    assert (Path("tuned.yaml").exists(), Path("run").exists()) == (True, False)


@pytest.mark.cluster
@on(["slurm"])
def test_a_job_tunes_on_all_its_nodes_and_leaves_the_run_folder_alone(cluster):  # noqa: F811
    poor = [*fault("Slow", step_seconds=0.05), "--data.global_batch_size", 4, "--data.micro_batch_size", 1]
    tuning = ["--budget", "3m", "--search", "data.micro_batch_size", "--output", "my tuned.yaml"]
    cluster.submit(*poor, *tuning, "--job.check_nodes", "false")
    cluster.until(cluster.is_idle)
    log = (cluster.home / "my tuned.study/job.log").read_text()
    assert log.count("hardware   2 ranks") == 1, log
    assert yaml.safe_load((cluster.home / "my tuned.yaml").read_text())["data"]["micro_batch_size"] == 2
    assert not cluster.run_dir.exists()
