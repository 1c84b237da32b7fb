"""Three-node clusters on this machine, and a user's folder on them."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.commands import ROOT, require, wait_for

TESTBEDS = {
    "slurm": (ROOT / "tests/testbed/slurm-up.sh", "slurmctld"),
    "sge": (ROOT / "tests/testbed/sge-up.sh", "qconf"),
    # A script with the same actions can bring a real PBS in place of the stand-in.
    "pbs": (os.environ.get("PRETRAIN_TEST_PBS") or ROOT / "tests/testbed/pbs-up.sh", "unshare"),
}
RUN = 'my runs/it\'s "a", $(run)'
JOB_SECONDS = 480


class Cluster:
    def __init__(self, scheduler, folder, image):
        script, program = TESTBEDS[scheduler]
        require(os.geteuid() == 0 and shutil.which(program), f"root and {program}")
        self.scheduler, self.image = scheduler, image
        self.home = folder / "my work"
        self.run_dir = self.home / RUN
        self.testbed = ["env", f"STATE={folder / 'state'}", "NODES=3", script]
        for name in ("launch", "configs"):
            shutil.copytree(ROOT / name, self.home / name)
        (self.home / "tests").mkdir()
        for name in ("faults.py", "tiny.yaml"):
            shutil.copy(ROOT / "tests" / name, self.home / "tests")
        self._scratch = folder / "scratch"
        self._scratch.mkdir()
        for each in (self.home, self._scratch):
            each.chmod(0o777)

    def do(self, *action, check=True):
        env = {**os.environ, "PRETRAIN_IMAGE": self.image, "PRETRAIN_SCRATCH_BASE": str(self._scratch)}
        command = [*self.testbed, *map(str, action)]
        done = subprocess.run(command, cwd=self.home, env=env, capture_output=True, text=True, timeout=JOB_SECONDS)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def as_root(self, host, *command):
        is_real_pbs = self.scheduler == "pbs" and os.environ.get("PRETRAIN_TEST_PBS")
        return self.do("root-on" if is_real_pbs else "on", host, *command)

    def submit(self, *flags, nodes=2, time="10m"):
        site = ["--site", self.scheduler, "--nodes", nodes, "--time", time, "--gpus", 0, "--cores", 1, "--quick"]
        output = self.do(
            "run", "launch/submit.sh", *site, "--config", "tests/tiny.yaml", "--run_dir", RUN, *flags
        ).stdout
        return output.split()[2].rstrip(".")

    def submit_by_hand(self, *flags, seconds=600):
        """Two nodes, with the scheduler's own command."""
        flags, time = [*map(str, flags), "--run_dir", RUN], f"0:{seconds // 60}:{seconds % 60:02}"
        if self.scheduler == "slurm":
            return self.do("run", "sbatch", "-N2", "--gres=gpu:2", "-t", time, "launch/multinode.sh", *flags)
        (self.home / "mine.yaml").write_text(f"run_dir: {json.dumps(RUN)}")
        variables = f"PRETRAIN_IMAGE={self.image},PRETRAIN_CONFIG={flags[1]}:mine.yaml,PRETRAIN_ARGS"
        variables += ",PRETRAIN_SCRATCH_BASE" + ",APPTAINER_BIND" * ("APPTAINER_BIND" in os.environ)
        asked = {
            "sge": ["-pe", "mpi1", 2, "-l", f"h_rt={time}"],
            "pbs": ["-l", "select=2:ncpus=1", "-l", "place=scatter", "-l", f"walltime={time}"],
        }[self.scheduler]
        more = f"PRETRAIN_ARGS={shlex.join(flags[2:-2])}"
        return self.do("run", "env", more, "qsub", *asked, "-v", variables, f"launch/multinode.{self.scheduler}")

    def cancel(self, job_id):
        self.do("run", "scancel" if self.scheduler == "slurm" else "qdel", job_id)

    def is_idle(self):
        return not self.do("run", *(["squeue", "-h"] if self.scheduler == "slurm" else ["qstat"])).stdout.strip()

    def exit_status(self, job_id):
        command, label = {
            "slurm": (["scontrol", "show", "job"], "ExitCode="),
            "sge": (["qacct", "-j"], "exit_status"),
            "pbs": (["qstat", "-x", "-f"], "Exit_status ="),
        }[self.scheduler]

        def record():
            text = self.do("run", *command, job_id, check=False).stdout
            if self.scheduler != "sge":
                return text
            # It has a record for each task too. The script's is that of the first node.
            return "".join(each for each in text.split("=====") if self.jobs()[-1]["hosts"][0] in each.split())

        self.until(lambda: label in record())
        return int(record().split(label)[1].split()[0].partition(":")[0])

    def until(self, condition):
        try:
            wait_for(condition, JOB_SECONDS, pause=0.5)
        except AssertionError:
            raise AssertionError(f"waited in vain:\n{self.all_logs()}") from None

    def until_ended(self):
        self.until(self.is_idle)
        print(self.all_logs())

    def log(self):
        return (self.run_dir / "job.log").read_text()

    def all_logs(self):
        own = [self.run_dir / "job.log"] if (self.run_dir / "job.log").exists() else []
        paths = own or [*self.home.glob("*.o[0-9]*"), *self.home.glob("slurm-*.out")]
        return "\n".join(path.read_text() for path in paths)

    def jobs(self):
        paths = sorted(self.run_dir.glob("jobs/*/job.json"), key=lambda path: int(path.parent.name))
        return [json.loads(path.read_text()) for path in paths]

    def scratch_left(self):
        return [path for job in self.jobs() for path in job["scratch"].values() if Path(path).exists()]


@contextmanager
def hosts_of(testbed):
    """Waits for its turn on this machine. The hosts end with this process, also if it is killed."""
    theirs, ours = os.pipe()
    try:
        subprocess.run([*testbed, "up"], env=os.environ | {"LIFELINE": str(theirs)}, pass_fds=[theirs], check=True)
        yield
    finally:
        os.close(theirs)
        try:
            subprocess.run([*testbed, "down"], check=True)
        finally:
            os.close(ours)


@contextmanager
def running_cluster(scheduler):
    image = os.environ.get("PRETRAIN_TEST_IMAGE")
    require(image is not None, "an image in PRETRAIN_TEST_IMAGE, or an empty value for a plain install")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        made = Cluster(scheduler, Path(folder), image)
        with hosts_of(made.testbed):
            yield made
