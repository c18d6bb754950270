"""Stalls outside the steps, slow work that is none, and Ctrl-C."""

import os
import signal
import time

import numpy as np
import pytest

from faults import Job, blamed
from state_models import saved_step, stack, stack_data, stack_plan
from test_launchers import Launched, children_of, mpirun, shell

WIDTH, ROWS = 8, 4
ENDLESS = ("--steps", 10**9, "--metrics", "metrics")
full = pytest.mark.full


def command_for(request, mode, mesh="dp=2", hidden=8, layers=2, width=WIDTH):
    workspace = request.getfixturevalue("gpu" if mode.endswith("gpus") else "workspace")
    model = workspace.write("model", ".mlir", stack(layers, width, hidden, ROWS))
    data = workspace.write_tensors(stack_data(width, ROWS))
    program = workspace.compile(model, stack_plan(mesh))
    return workspace.folder, (program, "--data", data, "--threads", 1)


@pytest.mark.parametrize("mode", ["threads", pytest.param("mpi", marks=full)])
def test_a_stall_in_reading_the_data(request, mode):
    """Threads share the file, so there no rank waits for another."""
    folder, command = command_for(request, mode)
    with Job(folder, mode, 2, (*command, *ENDLESS, "--timeout", 1)) as job:
        job.reach(1)
        job.strike("hang-mapping", 1)
        messages = job.fails()
    assert "has stalled in reading the data (step " in messages
    assert mode == "threads" or blamed(messages) == {1}


@pytest.mark.parametrize(
    "mode", ["gpus", *(pytest.param(m, marks=full) for m in ("threads", "mpi"))]
)
def test_a_stall_in_an_exit_handler(request, mode):
    folder, command = command_for(request, mode)
    rank = int(mode != "threads")
    with Job(folder, mode, 2, (*command, *ENDLESS, "--save", "saved", "--timeout", 2)) as job:
        job.reach(1)
        job.order(rank, "exit")
        os.kill(job.process_of(0), signal.SIGTERM)
        assert f"rank {rank} has stalled in exiting" in job.fails()
    assert job.has_struck()
    assert saved_step(folder / "saved") == job.step()


@full
def test_a_stall_in_reading_the_program(request, workspace):
    folder, (program, *flags) = command_for(request, "mpi")
    os.mkfifo(folder / "program1")
    (folder / "program0").symlink_to(program)
    writer = os.open(folder / "program1", os.O_RDWR)
    launched = Launched(workspace, *mpirun(2), *shell('set -- "$@" program$PMIX_RANK'))
    mentions = ["rank 1 has stalled in reading the program"]
    launched.refused("dist-run", *flags, "--timeout", 3, mentions=mentions)
    os.close(writer)


@full
@pytest.mark.parametrize("mode", ["threads", "mpi"])
def test_a_slow_save_is_no_stall_and_ctrl_c_ends_it(request, mode):
    """Each rank's file has six parts or more, and the disk takes 4 s for them."""
    folder, command = command_for(request, mode, width=512, hidden=2048, layers=5)
    command += ("--save", "saved", "--timeout", 2)
    (folder / "slow").touch()
    with Job(folder, mode, 2, command) as job:
        job.until(job.has_struck)
        begin = time.monotonic()
        messages = job.end()
    assert job.process.returncode == 0, messages
    assert time.monotonic() - begin > 3
    before = sorted((folder / "saved").iterdir())
    (folder / "struck").unlink()
    with Job(folder, mode, 2, (*command, "--load", "saved")) as job:
        job.until(job.has_struck)
        os.kill(job.process_of(1), signal.SIGINT)
        assert "interrupted while saving step 2" in job.fails()
    assert sorted((folder / "saved").iterdir()) == before


@full
@pytest.mark.parametrize("mode", ["threads", "mpi", "gpus"])
def test_a_job_that_is_suspended_as_a_whole_carries_on(request, mode):
    folder, command = command_for(request, mode)
    with Job(folder, mode, 2, (*command, *ENDLESS, "--timeout", 2)) as job:
        job.reach(1)
        processes = {job.process_of(rank) for rank in range(2)}
        for sent in (signal.SIGSTOP, signal.SIGCONT):
            for process in processes:
                os.kill(process, sent)
            time.sleep(3)
        job.reach(job.step() + 2)


@pytest.mark.parametrize(
    "mode", ["threads", *(pytest.param(m, marks=full) for m in ("mpi", "gpus"))]
)
def test_ctrl_c_ends_a_run_after_a_whole_step(request, mode):
    folder, command = command_for(request, mode, "pp=2")
    with Job(folder, mode, 2, (*command, *ENDLESS, "--save", "saved")) as job:
        job.reach(1)
        os.kill(job.process_of(1) if mode == "mpi" else job.process.pid, signal.SIGINT)
        messages = job.fails()
    assert f"interrupted after step {job.step()}\n" in messages
    assert not (folder / "saved").exists()


def test_ctrl_c_ends_a_run_that_is_loading(request):
    folder, (program, *_) = command_for(request, "threads")
    os.mkfifo(folder / "pipe")
    with Job(folder, "threads", 2, (program, "--data", "pipe")) as job, open(folder / "pipe", "w"):
        job.process.send_signal(signal.SIGINT)
        job.end()
    assert job.process.returncode == -signal.SIGINT


def test_the_search_for_a_nan_does_not_outlive_a_killed_run(request, workspace):
    folder, (program, *_) = command_for(request, "threads")
    data = workspace.write_tensors({name: np.full((ROWS, WIDTH), np.nan, "f") for name in "xy"})
    with Job(folder, "threads", 2, (program, "--data", data, *ENDLESS)) as job:
        (search,) = job.until(lambda: children_of(job.process.pid))
        # So that it does not simply finish.
        job.until(lambda: "--find-nan" in open(f"/proc/{search}/cmdline").read())  # noqa: SIM115
        os.kill(search, signal.SIGSTOP)
        job.process.kill()
        job.end()
