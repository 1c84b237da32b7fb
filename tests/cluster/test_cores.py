import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pretrain.cluster import binding
from pretrain.cluster.binding import Core, Place, share_of, split, topology_of
from pretrain.cluster.ranks import Rank
from pretrain.host.process import allowance
from pretrain.training.device.hardware import divide_cores, even_micro_batch

# Two sockets of four cores, each core with a hyperthread that is numbered 8 higher.
TWO_SOCKETS = {number: Core(number % 8 // 4, number % 8) for number in range(16)}
ALL = frozenset(TWO_SOCKETS)


@pytest.mark.parametrize(
    ("files", "env", "expected"),
    [
        ({"cpu.max": "350000 100000"}, {}, 3),
        ({"cpu.max": "50000 100000"}, {}, 1),
        ({"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, {}, 4),
        ({"cpu/old/cpu.cfs_quota_us": "500000", "cpu/old/cpu.cfs_period_us": "100000"}, {}, 5),
        ({"cpu/old/cpu.cfs_quota_us": "-1", "cpu/old/cpu.cfs_period_us": "100000"}, {}, 64),
        ({}, {"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "6"}, 6),
        ({}, {"PBS_JOBID": "7.head", "NCPUS": "7"}, 7),
        ({"cpu.max": "200000 100000"}, {"JOB_ID": "7", "NSLOTS": "8"}, 2),
        ({}, {"NCPUS": "7"}, 64),
        ({}, {"PRETRAIN_CORES": "9", "JOB_ID": "7", "NSLOTS": "2"}, 9),
    ],
)
def test_a_job_gets_the_least_of_its_quotas_and_its_schedulers_count(files, env, expected, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": "4:cpu,cpuacct:/old\n0::/job/step\n", **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert allowance(env, Path()) == expected


@pytest.mark.parametrize(
    ("launcher", "allowed", "of_the_job", "expected"),
    [("pretrain", 64, 16, 4), ("torchrun", 8, 64, 2), ("mpirun", 64, 16, 4), ("mpirun", 8, 64, 8), ("srun", 16, 16, 4)],
)
def test_ranks_share_their_nodes_cores(launcher, allowed, of_the_job, expected, monkeypatch):
    monkeypatch.setattr(binding, "allowed_cores", lambda: set(range(allowed)))
    monkeypatch.setattr(binding, "allowance", lambda: of_the_job)
    assert binding.cores_of.__wrapped__(Rank(local_size=4, launcher=launcher)) == expected


@given(st.integers(1, 200), st.booleans(), st.booleans(), st.sampled_from(["", "1", "96"]))
def test_default_workers_and_threads_never_exceed_the_cores(cores, on_gpu, heavy, variable):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", variable)
        workers, threads = divide_cores(cores, on_gpu, heavy)
    assert workers >= 0
    assert 1 <= threads <= min(cores - workers, int(variable or cores))


@given(st.integers(1, 9000), st.integers(1, 600))
def test_an_even_micro_batch_fits_and_costs_under_half(images, limit):
    size = even_micro_batch(images, limit)
    assert size == limit or (limit / 2 < size < limit and images % size == 0)


def test_ranks_get_whole_cores_beside_their_gpus():
    places = [Place("a", ALL, node) for node in (1, 1, 0, 0)] + [Place("b", ALL, None)]
    shares = [share_of(places, rank, TWO_SOCKETS) for rank in range(5)]
    assert shares[:4] == [[4, 12, 5, 13], [6, 14, 7, 15], [0, 8, 1, 9], [2, 10, 3, 11]]
    assert set(shares[4]) == ALL
    assert split(shares[0], 2) == ([4, 12], [5, 13])


def test_gpus_that_are_all_on_one_socket_still_use_the_other():
    assert {core for rank in (0, 1) for core in share_of([Place("a", ALL, 0)] * 2, rank, TWO_SOCKETS)} == ALL


@given(
    st.frozensets(st.sampled_from(sorted(ALL)), min_size=1),
    st.lists(st.sampled_from([0, 1, None]), min_size=1, max_size=8),
)
def test_shares_lie_within_the_allowed_cores_and_overlap_only_if_there_are_too_few(allowed, gpu_nodes):
    places = [Place("a", allowed, node) for node in gpu_nodes]
    shares = [share_of(places, rank, TWO_SOCKETS) for rank in range(len(places))]
    dealt = [core for share in shares for core in share]
    assert all(shares)
    assert set(dealt) <= allowed
    assert len(set(dealt)) == len(dealt) or len(allowed) < len(places)


def test_this_machines_cores_have_a_topology():
    cores = os.sched_getaffinity(0)
    assert all(core.first_sibling <= number for number, core in topology_of(cores).items())
