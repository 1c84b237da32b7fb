from hypothesis import given, settings
from hypothesis import strategies as st

from pretrain.campaign.planner import Claim, plan


def claim(rank, size, **more):
    return Claim((0, rank), f"run{rank}", size, **more)


def started(made):
    return [(each.name, each.fills_gap) for each in made.start]


def test_runs_start_by_rank_and_smaller_ones_fill_the_gap():
    made = plan(8, [], [claim(3, 2), claim(2, 4), claim(1, 5), claim(4, 2), claim(5, 1)])
    assert started(made) == [("run1", False), ("run3", True), ("run5", True)]


def test_fillers_stay_until_their_leaving_lets_the_large_run_start():
    fillers = [claim(3, 2, fills_gap=True), claim(4, 2, fills_gap=True)]
    assert plan(8, [claim(1, 4), *fillers], [claim(2, 6)]).make_way == {}
    made = plan(8, fillers, [claim(2, 6), claim(5, 1)])
    assert (made.make_way, made.start) == ({"run4": "run2"}, [])


def test_a_run_that_started_in_its_turn_is_never_stopped():
    assert plan(8, [claim(9, 8)], [claim(1, 8)]).make_way == {}


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(1, 8), st.sampled_from(["ready", "holds", "fills", "leaves"])), max_size=9))
def test_the_budget_holds_and_the_first_in_line_never_waits_for_a_filler(rows):
    budget, holding, ready = 8, [], []
    for rank, (size, role) in enumerate(rows):
        if role == "ready":
            ready.append(claim(rank, size))
        elif sum(each.size for each in holding) + size <= budget:
            holding.append(claim(rank, size, fills_gap=role == "fills", is_leaving=role == "leaves"))
    made = plan(budget, holding, ready)
    assert sum(each.size for each in holding + made.start) <= budget
    assert all(each.fills_gap for each in holding if each.name in made.make_way)
    if ready and ready[0].name not in dict(started(made)):
        first = ready[0]
        staying = [each for each in holding + made.start if not each.is_leaving and each.name not in made.make_way]
        entitled = [each for each in holding if not (each.is_leaving or (each.fills_gap and each.rank > first.rank))]
        if sum(each.size for each in entitled) + first.size <= budget:
            assert sum(each.size for each in staying) + first.size <= budget
        else:
            assert not made.make_way
            assert all(each.fills_gap for each in made.start)
