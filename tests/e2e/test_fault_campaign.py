"""A fault at a random rank and moment ends the job cleanly, and a restart makes up for it."""

import functools
import os
import random
import shutil
import time

import pytest

from faults import Job, MissedError, blamed, metrics_in
from harness import GpuWorkspace, Workspace
from state_models import assert_same_bits, stack, stack_data, stack_plan, whole_state

WIDTH, ROWS = 8, 12
LAYOUTS = {
    "dp": (2, stack_plan("dp=2")),
    "tp": (2, stack_plan("tp=2")),
    "dp-tp": (4, stack_plan("dp=2, tp=2")),
    "zero2": (3, stack_plan("dp=3", "zero { stage: 2 }")),
    "zero3": (2, stack_plan("dp=2", "zero { stage: 3 }")),
    "pp": (3, stack_plan("pp=3")),
    "pp-zero1": (4, stack_plan("pp=2, dp=2", 'zero { axis: "dp" stage: 1 }')),
}
OF_PROCESSES = ["kill", "stop", "full-disk", "file-size", "disk-error", "hang-write", "hang-fsync"]
OF_CPUS = [*OF_PROCESSES, "hang-kernel", "kill", "stop"]
OF_DEVICES = ["device-error", "nccl-async-error", "stall-device"]
FAULTS = {
    "threads": ["kill", "full-disk", "hang-write", "hang-kernel"],
    "mpi": OF_CPUS,
    "messages": OF_CPUS,
    "gpus": OF_PROCESSES + OF_DEVICES,
    "mpi-gpus": OF_PROCESSES + OF_DEVICES,
}
# What the message says if the fault has struck, where nothing else shows it.
SIGNS = {
    "stop": "has not answered",
    "full-disk": "No space left",
    "file-size": "File too large",
    "disk-error": "Input/output error",
    "device-error": "ECC",
    "nccl-async-error": "the emulated network has failed",
    "stall-device": "has stalled in its device's computation",
    "hang-write": "has stalled in saving the checkpoint",
    "hang-fsync": "has stalled in saving the checkpoint",
}
# The first few are those of the default suite.
FIXED = [
    ("threads", "pp", "hang-kernel"),
    ("mpi", "pp", "stop"),
    ("gpus", "dp", "device-error"),
    ("threads", "dp", "full-disk"),
]


def case_of(seed):
    draws = random.Random(seed)
    mode = draws.choice([*FAULTS, "threads", "gpus"])
    drawn = mode, draws.choice(list(LAYOUTS)), draws.choice(FAULTS[mode])
    case = FIXED[seed] if seed < len(FIXED) else drawn
    marks = [pytest.mark.full] * (seed >= len(FIXED))
    return pytest.param(seed, *case, id="-".join((str(seed), *case)), marks=marks)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """Gives a job's steps, its command, and the metrics and the state that it must end with."""

    @functools.cache
    def run(layout, on_gpus):
        workspace = (GpuWorkspace if on_gpus else Workspace)(tmp_path_factory.mktemp(layout))
        model = workspace.write("model", ".mlir", stack(3, WIDTH, 12, ROWS))
        data = workspace.write_tensors(stack_data(WIDTH, ROWS))
        steps, every = (16, 2) if on_gpus else (1500, 50)
        command = [workspace.compile(model, LAYOUTS[layout][1]), "--data", data, "--shuffle", 5]
        command += ["--steps", steps, "--threads", 1, "--metrics", "metrics", "--resume"]
        command += ["--save", "saved", "--save-every", every]
        command += ["--eval-data", data, "--eval-every", 2 * every, "--eval-steps", 1]
        workspace.tool("dist-run", *command)
        return steps, command, metrics_in(workspace.folder), whole_state(workspace, "saved")

    return run


def harm(folder, draws, mode, ranks, fault, steps, command):
    """Returns the rank that was struck, the job's status and its messages."""
    rank, step, variables = draws.randrange(ranks), draws.randrange(1, steps * 2 // 3), []
    if fault in OF_DEVICES:
        # These strike the rank that has GPU 1.
        gpus = list(range(2, ranks + 1))
        gpus.insert(rank, 1)
        variables = [f"CUDA_VISIBLE_DEVICES={','.join(map(str, gpus))}"]
        variables += [f"MESHWRIGHT_EMULATOR_FAULT={fault}:{step}"]
    timeout = 2 if fault == "stop" or "hang" in fault or "stall" in fault else 100
    with Job(folder, mode, ranks, [*command, "--timeout", timeout], variables) as job:
        if fault in OF_DEVICES:
            return rank, job.fails(), job.process.returncode
        # One kill in four comes while the job starts.
        is_early = fault == "kill" and draws.random() < 0.25
        job.process_of(rank) if is_early else job.reach(step)
        time.sleep(draws.uniform(0, 0.01))
        try:
            job.strike(fault, rank)
        except ProcessLookupError as gone:
            raise MissedError from gone
        messages = job.end()
        if job.process.returncode == 0 and not job.has_struck():
            raise MissedError
        return rank, messages, job.process.returncode


@pytest.mark.parametrize(("seed", "mode", "layout", "fault"), [*map(case_of, range(100))])
def test_a_fault_costs_only_time(workspace, undisturbed, seed, mode, layout, fault):
    steps, command, metrics, state = undisturbed(layout, mode.endswith("gpus"))
    folder, draws, ranks = workspace.folder / "job", random.Random(seed), LAYOUTS[layout][0]
    for _ in range(10):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            rank, messages, status = harm(folder, draws, mode, ranks, fault, steps, command)
            break
        except MissedError:
            continue
    else:
        pytest.fail("the fault never struck")
    print(f"rank {rank}, status {status}\n{messages}")

    assert SIGNS.get(fault, "") in messages
    if fault == "kill" and mode != "gpus":
        # That is the shell's or mpirun's word for the signal, unless mpirun saw another rank first.
        assert status in (-9, 137, 1)
        assert blamed(messages) <= {rank}
        assert mode == "threads" or blamed(messages) or f"rank {rank} with PID" in messages
    else:
        assert 1 <= status <= 125
        assert blamed(messages) == {rank}
    assert not [*folder.glob("saved/*.partial")] or not has_nameless_files(folder)

    (folder / "fault").unlink(missing_ok=True)
    with Job(folder, mode, ranks, command) as job:
        messages = job.end()
    assert job.process.returncode == 0, messages
    assert_same_bits(whole_state(workspace, folder / "saved"), state)
    assert metrics_in(folder) == metrics
    assert len(list(folder.glob("saved/meshwright-*"))) <= 3 * ranks


def has_nameless_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        return False
    return True
