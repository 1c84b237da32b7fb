"""What submit.sh asks for. The stand-ins answer in the formats of Slurm 22.05, OpenPBS and Grid Engine 8.1.9."""

import re
from pathlib import Path

import pytest

from tests.launch.shell import LAUNCH, in_library, program, script

PLAN = "hardware   8 ranks\nmemory     about 50 GB on each node, with the loaders\nwarning    too few cores\n"


@pytest.fixture(autouse=True)
def _stand_ins():
    program(
        "pretrain",
        'case $1$2 in jobpaths) printf "$PWD/run\\0" ;; jobcheck) echo "${@:4}" >checked ;;\n'
        '*) echo "$PRETRAIN_PLAN_FOR" >planned; printf %s "$PLAN" ;; esac',
    )
    for name in ("sbatch", "qsub"):
        program(name, 'echo "$*" >asked; env | grep -E "^(PRETRAIN|SLURM)_" | sort >handed; pwd >>handed; echo 1')


def submit(flags, site="slurm", expect=0, plan="", **env):
    words = ["--site", site, "--time", "1h", "--config", "a.yaml", *flags.split()]
    return script(LAUNCH / "submit.sh", *words, expect=expect, PLAN=plan, PBS_CONF_FILE="none", **env)


def asked():
    return Path("asked").read_text()


def slurm_has(*nodes, partition="DefMemPerNode=UNLIMITED", config="DefMemPerNode           = UNLIMITED"):
    """A node is its cores, GB and GPUs, and perhaps its partition and more fields."""
    lines = [
        f"NodeName=n{number} CPUAlloc=0 CPUTot={cores} Gres={gres} RealMemory={gigabytes * 1024} ThreadsPerCore=2"
        f" Partitions={rest[0] if rest else 'gpu'} {' '.join(rest[1:])}"
        for number, (cores, gigabytes, gres, *rest) in enumerate(nodes)
    ]
    Path("nodes").write_text("\n".join(lines))
    Path("partition").write_text(f"PartitionName=big Default=NO\nPartitionName=gpu QoS=N/A Default=YES {partition}\n")
    Path("config").write_text(config)
    program("scontrol", 'cat "${@: -1}"')


@pytest.mark.parametrize(
    ("site", "flags", "expected"),
    [
        ("slurm", "--partition big -N 2 -t 1-06", "--nodes=2 --time=30:00:00 --export=ALL --partition=big"),
        ("slurm", "-N3 -t2:00:00 -pbig -Alab -J mine", "mine --nodes=3 --time=02:00:00 --export=ALL --account=lab"),
        ("slurm", "--mem 64G --gpus a100:2 --cpus-per-task=12", "--cpus-per-task=12 --mem=64G --gres=gpu:a100:2"),
        ("slurm", "--mem=1500M --gres gpu:v100 --cpus-per-gpu 9", "--cpus-per-task=9 --mem=2G --gres=gpu:v100:1"),
        ("slurm", "--gres=gpu:4 --mem-per-gpu 0.5T -q high", "--mem=2048G --gres=gpu:4 --qos=high"),
        ("pbs", "--ncpus 6 --ngpus 2 --memory 32gb --walltime 4h", "ncpus=6:mem=32gb:ngpus=2 -l walltime=04:00:00"),
        (
            "pbs",
            "-N mine -q long",
            "-N mine -l select=1:ncpus=4:mem=16gb:ngpus=1 -l walltime=01:00:00 -l place=scatter -q long",
        ),
    ],
)
def test_it_takes_the_words_of_sbatch_and_qsub(site, flags, expected):
    submit(flags, site)
    assert expected in asked()
    assert Path("checked").read_text() == "--config a.yaml\n"


def test_pretrains_own_flags_reach_it():
    flags = "-c b.yaml --time_limit 2h --model.lr -1 --run_dir -patch --output=tuned.yaml"
    submit(f"{flags} -- -N 2")
    assert Path("checked").read_text() == f"--config a.yaml {flags} -N 2\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-c 16", "--cores 16"),
        ("-c16", "--cores 16"),
        ("--mem 64000", "64000G or 64000M"),
        ("--mem lots", "like 64G"),
        ("-t 30", "like 90m"),
        ("--gpus free:2", "Write --gpus 2"),
        ("--gpus a100:2 --site pbs", "only Slurm"),
        ("--gres gpu:2,tmp:9G", "--option '--gres=gpu:2,tmp:9G'"),
        ("--qos high", "--option --qos --option high"),
        ("--exclusive", "--option --exclusive\n"),
        ("--ntasks-per-node=4", "starts a process for each GPU"),
        ("-l walltime=1:00:00", "--time"),
    ],
)
def test_it_names_its_own_flag_for_the_rest(flags, message):
    assert message.replace("'", "") in submit(flags, expect=2).replace("'", "")
    assert not Path("asked").exists()


A100 = (64, 500, "gpu:a100:4(S:0,1),shard:8")


@pytest.mark.parametrize(
    ("flags", "nodes", "partition", "cores"),
    [
        ("--gpus 2", [A100, (256, 500, "(null)"), (8, 16, "gpu:1")], "", 32),
        ("--gpus 2", [A100, A100, (24, 90, "gpu:v100:8")], "", 24),
        ("--gpus v100:2", [A100, A100, (24, 90, "gpu:v100:8")], "", 6),
        ("--gpus 2 -p big", [A100, (192, 900, "gpu:8", "other,big")], "", 48),
        ("--gpus 2 --option --partition=big", [A100, (192, 900, "gpu:8", "big")], "", 48),
        ("--gpus 2", [(8, 16, "(null)"), (192, 900, "gpu:8", "big")], "", 48),
        ("--gpus 4", [(*A100, "gpu", "CoreSpecCount=2")], "", 60),
        ("--gpus 4", [(*A100, "gpu", "CPUEfctv=62")], "", 62),
        ("--gpus 4", [A100], "MaxCPUsPerNode=48", 48),
        ("--gpus 4", [A100], "DefMemPerCPU=10240", 50),
        ("--gpus 0", [(2, 16, "(null)")], "", 2),
        ("--gpus 2 --cores 3", [A100], "", 3),
    ],
)
def test_gpus_get_their_share_of_cores_and_no_more_than_any_node_has(flags, nodes, partition, cores):
    slurm_has(*nodes, partition=partition)
    assert "guess" not in submit(flags)
    assert f"--cpus-per-task={cores} " in asked()


def test_pbs_gives_the_share_of_a_whole_host_in_the_queue_and_its_default_memory():
    def vnode(name, cores, gpus, queue):
        has = {"host": name[0], "mem": "20971520kb", "ncpus": cores, "ngpus": gpus, "Qlist": queue}
        return f"{name}\n     state = free\n" + "".join(f"     resources_available.{k} = {v}\n" for k, v in has.items())

    Path("nodes").write_text(
        "\n".join([vnode("a[0]", 24, 1, "x,gpu"), vnode("a[1]", 24, 1, "gpu"), vnode("b", 8, 2, "x")])
    )
    program("pbsnodes", "cat nodes")
    program("qstat", '[[ $1 == -Bf ]] && echo "    default_queue = gpu" || echo "    default_chunk.mem = 400mb"')
    Path("site.sh").write_text("scheduler=pbs cores_per_gpu=auto")
    assert "the nodes have 40" in submit("--gpus 2", "./site.sh", plan=PLAN)
    assert "select=1:ncpus=48:mem=40gb:ngpus=2 " in asked()


def test_an_unknown_size_is_called_a_guess_and_few_cores_get_a_warning_without_a_plan():
    said = submit("--gpus 2 --quick")
    assert ("8 cores on each node is a guess" in said, "4 cores a GPU may leave it waiting" in said) == (True, True)
    assert "warning" not in submit("--gpus 2 --cores 24", plan="hardware   of an older image\n")


@pytest.mark.parametrize(
    ("site", "flags", "expected"),
    [
        ("cores_per_gpu=4", "", ["8"]),
        ("cores_per_gpu=", "", []),
        ("cores_per_gpu=auto", "--option --cpus-per-gpu=9", []),
    ],
)
def test_what_a_site_or_user_says_of_cores_stays(site, flags, expected):
    slurm_has(A100)
    Path("site.sh").write_text(f"scheduler=slurm gpus=2 {site}")
    assert ("may be one" in submit(flags, "./site.sh")) == (site == "cores_per_gpu=")
    assert re.findall(r"--cpus-per-task=(\d+)", asked()) == expected


@pytest.mark.parametrize(
    ("site", "flags", "defaults", "memory", "warning"),
    [
        ("", "", {}, [], ""),
        ("", "", {"partition": "DefMemPerCPU=1000"}, ["50"], ""),
        ("", "", {"partition": "DefMemPerCPU=4000", "config": "DefMemPerNode   = 1"}, [], ""),
        ("", "", {"config": "DefMemPerNode   = 4096"}, ["50"], ""),
        ("", "", {"partition": "JobDefaults=DefMemPerGPU=20000"}, ["50"], ""),
        ("", "--option --mem-per-cpu=1G", {"partition": "DefMemPerCPU=1000"}, [], ""),
        ("memory_per_gpu=16", "", {}, ["50"], ""),
        ("memory_per_gpu=16", "", {"partition": "MaxMemPerNode=46080"}, ["45"], "have 45. Lower speed.cache_gb"),
        ("memory_per_gpu=60", "", {}, ["120"], ""),
        ("", "--memory 20", {}, ["20"], "and gets 20"),
        ("", "--mem 0", {}, ["0"], ""),
    ],
)
def test_it_asks_for_the_memory_that_the_plan_counts_on(site, flags, defaults, memory, warning):
    slurm_has(A100, **defaults)
    Path("site.sh").write_text(f"scheduler=slurm gpus=2 cores=16 {site}")
    said = submit(flags, "./site.sh", plan=PLAN)
    assert re.findall(r"--mem=(\d+)G", asked()) == memory
    assert (warning in said, "the run needs" in said) == (True, bool(warning))


@pytest.mark.parametrize(
    ("nodes", "flags", "memory"),
    [([(64, 50, "gpu:2")], "", 50), ([(64, 48, "gpu:2")], "", 43), ([], "", 43), ([A100], "--memory 44", 44)],
)
def test_memory_for_decoded_images_is_asked_for_only_where_the_nodes_have_it(nodes, flags, memory):
    slurm_has(*nodes)
    Path("site.sh").write_text("scheduler=slurm gpus=2 cores=16 memory_per_gpu=16")
    said = submit(flags, "./site.sh", plan=PLAN.replace("loaders", "loaders; 43 GB will do, without decoded images"))
    assert (f"--mem={memory}G" in asked(), "the run needs" in said) == (True, False)


def test_the_plan_is_made_for_the_job_and_only_a_dry_run_shows_more_than_its_warnings():
    slurm_has(A100)
    assert submit("-N 4 --gpus 2", plan=PLAN).splitlines()[1:] == ["warning    too few cores"]
    assert Path("planned").read_text() == "4 2 32 a100\n"
    assert PLAN in submit("--dry-run", plan=PLAN)


@pytest.mark.parametrize("scheduler", ["slurm", "pbs", "sge"])
def test_the_command_of_a_dry_run_can_be_read_and_submits_the_same_job(scheduler):
    Path("my site.sh").write_text(
        f"scheduler={scheduler} gpus=2 cores=16\nset_up() {{ export SLURM_CLUSTERS=b; echo hi; }}"
    )
    odd = 'it\'s "a", $(run)\nEND\n'
    words = ["bash", LAUNCH / "submit.sh", "--site", "./my site.sh", "-t1:00:00", "--end=@2000000000", "--run_dir", odd]
    script(*words, "--model.lr", "3e-4", PBS_CONF_FILE="none")
    submitted = [Path(name).read_text() for name in ("asked", "handed")]
    Path("asked").unlink()
    script("bash", "-c", '"$@" --model.lr 3e-4 --dry_run >shown', "bash", *words, PBS_CONF_FILE="none")
    assert (Path("asked").exists(), " --model.lr 3e-4)\n" in Path("shown").read_text()) == (False, True)
    script("env", "-C", "/", "bash", Path("shown").absolute())
    pasted = [Path(name).read_text() for name in ("asked", "handed")]
    assert [re.sub("PRETRAIN_END=.*\n", "", each) for each in submitted] == pasted  # the request has it
    request = re.search("PRETRAIN_REQUEST=(.*)", pasted[1])[1]
    assert in_library('unpack "$1"; printf %s "${arguments[1]}"', request) == odd


@pytest.mark.parametrize("shell", [["bash", "-euC"], ["env", "SHELLOPTS=errexit:nounset:pipefail:noglob", "bash"]])
def test_a_strict_shell_and_a_strict_site_submit_the_same(shell):
    Path("site.sh").write_text("scheduler=slurm\nsite_request() { queue=${queue-big}; }")
    submit("", "./site.sh")
    plain = asked()
    strict = "set -u; [[ -z $account$reservation$memory$logs$name ]]; queue=${queue:-big}"
    Path("site.sh").write_text(f"scheduler=slurm\nsite_request() {{ {strict}; }}")
    Path("asked").unlink()
    script(*shell, LAUNCH / "submit.sh", "--site", "./site.sh", "--time", "1h", "--config", "a.yaml")
    assert (asked(), "--partition=big" in plain) == (plain, True)
