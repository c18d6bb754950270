"""A run's memory does not grow with its steps."""

import re
import statistics
import time
from pathlib import Path

import pytest

from faults import Job
from state_models import stack, stack_data, stack_plan

WIDTH, ROWS = 4, 4
# Less than the smallest allocation in each step would take, in the shortest of these runs.
MOST_GROWTH = 256 << 10


def held_by(process):
    """Its memory but for mapped files, and its open files and threads, between two saves."""
    samples = []
    for _ in range(9):
        status = Path(f"/proc/{process}/status").read_text()
        kibibytes = sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)))
        handles = sum(
            len(list(Path(f"/proc/{process}/{kind}").iterdir())) for kind in ("fd", "task")
        )
        samples.append((kibibytes << 10, handles))
        time.sleep(0.005)
    return [statistics.median_low(column) for column in zip(*samples, strict=True)]


@pytest.mark.parametrize(
    ("mode", "mesh", "steps"),
    [
        ("threads", "dp=2", 15_000),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in (
                ("threads", "pp=2, dp=2", 100_000),
                ("mpi", "dp=2", 100_000),
                ("messages", "pp=2", 100_000),
                ("gpus", "dp=2", 10_000),
            )
        ),
    ],
)
def test_memory_is_constant(request, mode, mesh, steps):
    workspace = request.getfixturevalue("gpu" if mode == "gpus" else "workspace")
    model = workspace.write("model", ".mlir", stack(2 if "pp" in mesh else 0, WIDTH, 4, ROWS))
    data = workspace.write_tensors(stack_data(WIDTH, ROWS, 50))
    command = [workspace.compile(model, stack_plan(mesh)), "--data", data, "--shuffle", 1]
    command += ["--steps", 10**9, "--threads", 1, "--metrics", "metrics", "--tensorboard", "board"]
    command += ["--save", "saved", "--save-every", steps // 100]
    command += ["--eval-data", data, "--eval-every", 100, "--eval-steps", 2]
    # A trace grows until it has its 200,000 instructions, which a short run does not reach.
    command += ["--trace", "trace"] * (steps >= 100_000)
    ranks = 2 ** mesh.count("=")
    with Job(workspace.folder, mode, ranks, command) as job:
        held = []
        for step in (steps // 4, steps):
            job.reach(step)
            held.append([held_by(process) for process in {*map(job.process_of, range(ranks))}])
    print(held)
    for (memory, handles), (later_memory, later_handles) in zip(*held, strict=True):
        assert later_memory - memory < MOST_GROWTH
        # A save under way has a file and a thread for each rank, and as much for itself.
        assert later_handles - handles <= 2 * (ranks + 2)
