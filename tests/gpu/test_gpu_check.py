import io

from benchmarks.gpu_check import Part, run_all
from benchmarks.gpu_wheels import requirements


def test_a_part_that_fails_or_hangs_does_not_stop_the_others():
    parts = [Part("a", ["-c", "1 / 0"], 60), Part("b", ["-c", "import time; time.sleep(999)"], 0.2)]
    report = io.StringIO()
    assert not run_all([*parts, Part("c", ["-c", "print(6 * 7)"], 60)], report)
    body, summary = report.getvalue().split("== summary\n")
    assert [line.partition(",")[0] for line in summary.splitlines()] == ["FAILED   a", "TOO SLOW b", "passed   c"]
    assert ("ZeroDivisionError" in body, "\n42\n" in body) == (True, True)


def test_the_wheels_are_the_small_dependencies_at_the_versions_that_we_need():
    small, large = requirements(large=False), requirements(large=True)
    assert "jsonargparse[signatures]>=4.40,<5" in small
    assert not [each for each in large if each.startswith(("torch", "timm", "lightning"))]
    assert sorted(each.partition(">")[0] for each in set(large) - set(small)) == ["numba", "opencv-python-headless"]
