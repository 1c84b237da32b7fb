import pytest

from pretrain.cluster.layout import Layout, choose_layout
from pretrain.cluster.ranks import Rank, rank_from_launcher, ranks_of_this_node
from pretrain.errors import InputError
from pretrain.settings.trainer import TrainerSettings

BATCH_SHELL = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "7", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
SRUN = {
    **BATCH_SHELL,
    "SLURM_STEP_NUM_TASKS": "7",
    "SLURM_STEP_TASKS_PER_NODE": "2(x3),1",
    "SLURM_STEP_NODELIST": "gpu-a[08-10,12],b1",
    "SLURM_PROCID": "6",
    "SLURM_NODEID": "3",
}
MPIRUN = {
    f"OMPI_COMM_WORLD_{name}": n for name, n in (("RANK", "3"), ("SIZE", "4"), ("LOCAL_RANK", "1"), ("LOCAL_SIZE", "2"))
}


@pytest.mark.parametrize("env", [{}, BATCH_SHELL, {**SRUN, "SLURM_PTY_PORT": "1"}, {"WORLD_SIZE": "8"}])
def test_stray_variables_make_no_ranks(env):
    assert rank_from_launcher(env) is None


def test_srun_with_uneven_nodes():
    rank = rank_from_launcher(SRUN)
    assert (rank.index, rank.world_size, rank.local_size, rank.address) == (6, 7, 1, "gpu-a08")
    assert rank.port != rank_from_launcher({**SRUN, "SLURM_JOB_ID": "8"}).port


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({**SRUN, "SLURM_NODEID": "4"}, "no node 4"),
        ({**SRUN, "SLURM_STEP_TASKS_PER_NODE": "0(x999999999)"}, "contradict"),
        ({"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}, "SLURM_NODEID"),
        ({"RANK": "2", "WORLD_SIZE": "2", "LOCAL_RANK": "0"}, "RANK=2, WORLD_SIZE=2"),
        ({**SRUN, "SLURM_STEP_NODELIST": ","}, "do not know the first"),
        ({**SRUN, "MASTER_PORT": "70000"}, "MASTER_PORT"),
    ],
)
def test_variables_that_make_no_sense_are_named(env, named):
    with pytest.raises(InputError, match=named):
        rank_from_launcher(env)


PALS = {"PALS_RANKID": "1", "PALS_LOCAL_RANKID": "1", "PALS_LOCAL_SIZE": "2", "PMIX_RANK": "1"}


@pytest.mark.parametrize("size", ["PMI_SIZE", "WORLD_SIZE"])
def test_crays_mpiexec(size):
    rank = rank_from_launcher({**PALS, size: "2"})
    assert (rank.index, rank.world_size, rank.local_index, rank.local_size) == (1, 2, 1, 2)


@pytest.mark.parametrize("env", [PALS, {"PMI_RANK": "0", "PMI_SIZE": "2"}, {"RANK": "0", "WORLD_SIZE": "2"}])
def test_a_launcher_that_says_too_little_is_refused_unless_it_only_reaches_the_nodes(env):
    with pytest.raises(InputError, match=f"{next(iter(env))}=|PMI_SIZE=2"):
        rank_from_launcher(env)
    assert rank_from_launcher({**env, "NODE_RANK": "1"}) is None
    assert rank_from_launcher({**env, "PRETRAIN_STARTS_RANKS": "1"}) is None


def test_the_innermost_launcher_counts():
    torchrun = {"RANK": "9", "WORLD_SIZE": "16", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}
    meeting = {"MASTER_ADDR": "first", "MASTER_PORT": "5"}
    assert rank_from_launcher({**SRUN, **MPIRUN, **torchrun, **meeting}) == Rank(9, 16, 1, 4, "first", 5, "torchrun")


def test_mpirun_finds_the_first_node_in_the_schedulers_list_or_asks_for_it(tmp_path):
    (tmp_path / "hosts").write_text("g0001 40 gpu@g0001 UNDEFINED\ng0002 40 gpu@g0002 UNDEFINED\n")
    assert rank_from_launcher({**MPIRUN, "PE_HOSTFILE": "hosts"}).address == "g0001"
    with pytest.raises(InputError, match="MASTER_ADDR"):
        rank_from_launcher(MPIRUN)


def test_several_nodes_without_a_launcher_need_to_know_each_other():
    env = {"NODE_RANK": "1", "MASTER_ADDR": "first", "MASTER_PORT": "5"}
    assert [rank.index for rank in ranks_of_this_node(2, 3, env)] == [2, 3]
    with pytest.raises(InputError, match="nothing started the other nodes"):
        ranks_of_this_node(2, 3, {})


@pytest.mark.parametrize(
    ("settings", "launched", "visible", "expected"),
    [
        ({}, None, 0, Layout((), 1, 1)),
        ({}, None, 4, Layout((0, 1, 2, 3), 4, 1)),
        ({"devices": [3, 1]}, None, 4, Layout((3, 1), 2, 1)),
        ({"accelerator": "cpu", "devices": 3}, None, 4, Layout((), 3, 1)),
        ({}, Rank(3, 4, 1, 2, launcher="srun"), 1, Layout((0, 0), 2, 2)),
        ({}, Rank(3, 4, 1, 2, launcher="torchrun"), 8, Layout((0, 1), 2, 2)),
    ],
)
def test_layouts(settings, launched, visible, expected):
    assert choose_layout(TrainerSettings(**settings), launched, visible, dry_run=False) == expected


@pytest.mark.parametrize(
    ("settings", "launched"),
    [({"accelerator": "gpu"}, None), ({"devices": 4}, Rank(0, 2, 0, 2)), ({"num_nodes": 2}, Rank(0, 2, 0, 2))],
)
def test_a_layout_that_is_not_there_is_refused(settings, launched):
    with pytest.raises(InputError):
        choose_layout(TrainerSettings(**settings), launched, 0, dry_run=False)
