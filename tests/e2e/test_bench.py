"""The benchmark's harness. No speed is asserted."""

import os
import subprocess
import sys

import pytest

from bench import contest
from bench.contest import Contestant, Steps
from bench.processes import BenchError
from bench.table import Row
from harness import ROOT, TOOLS


def scripted(system, ms, losses=(3.0, 2.0, 1.0)):
    """Each step takes `ms`."""
    coming = iter(losses)
    return Contestant(system, lambda n: Steps([next(coming, 0.0) for _ in range(n)], [ms] * n))


def test_a_peer_that_trains_differently_is_refused():
    with pytest.raises(BenchError, match=r"JAX's \[3.0, 2.0, 1.001\]"):
        contest.warm_up([scripted("ours", 1)], [scripted("JAX", 1, (3.0, 2.0, 1.001))], 1e-4)


def test_only_hopeless_peers_miss_turns():
    ours = scripted("ours", 9000)
    peers = [scripted("a", ms) for ms in (1400, 1000, 1600)] + [scripted("b", 20000)]
    contest.warm_up([ours], peers, 1e-4)
    contest.take_turns([ours], peers, rounds=3, seconds=1)
    assert [len(each.turns) for each in (ours, *peers)] == [3, 3, 3, 1, 1]
    assert [len(each.losses) for each in peers] == [3, 3, 3, 1]
    assert contest.fastest(peers) is peers[1]
    assert contest.fastest(peers, "b") is peers[3]


@pytest.mark.parametrize(
    ("ratio", "is_ceiling", "ending"),
    [(2.1, False, ">= 2 yes"), (1.99, False, ">= 2 NO"), (2.1, True, "<= 2 NO")],
)
def test_a_row_says_whether_its_goal_holds(ratio, is_ceiling, ending):
    text = " ".join(str(Row("row", ratio, [1.5, ratio, 2.5], 2, is_ceiling)).split())
    assert text == f"row {ratio:.2f} 1.50-2.50 {ending}"


@pytest.mark.full
def test_every_row_is_measured_at_toy_sizes(tmp_path):
    pytest.importorskip("jax", reason="tools/dev bench installs JAX")
    paths = [ROOT / "tools", ROOT / "examples", TOOLS.parent / "python"]
    variables = {"PYTHONPATH": ":".join(map(str, paths)), "MESHWRIGHT_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "bench", "--sizes=toy", "--rounds=2"]
    result = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("/toy") == 17
