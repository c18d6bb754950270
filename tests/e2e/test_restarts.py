"""--resume where the world has not stood still: the old job lives, or files have changed hands."""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import time

import pytest

from faults import metrics_in
from harness import TIMEOUT_SECONDS, TOOLS
from state_models import saved_step, stack_plan
from test_launchers import Launched, mpirun, shell
from test_resuming import DATA, compiled

FOREVER = 10**9


@pytest.fixture
def flags(workspace):
    program = compiled(workspace, stack_plan("dp=2"))
    return [program, "--data", workspace.write_tensors(DATA), "--threads=1"]


@contextlib.contextmanager
def running(workspace, *arguments):
    command = [TOOLS / "dist-run", *map(str, arguments)]
    with subprocess.Popen(command, cwd=workspace.folder, stderr=subprocess.PIPE, text=True) as job:
        try:
            yield job
        finally:
            job.kill()


def freeze_after(job, metrics, lines):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not metrics.exists() or metrics.read_text().count("\n") < lines:
        assert job.poll() is None, job.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)
    job.send_signal(signal.SIGSTOP)
    os.waitpid(job.pid, os.WUNTRACED)


def ask_to_save(job):
    """Wakes it as a scheduler does that ends it. Returns its messages."""
    job.send_signal(signal.SIGTERM)
    job.send_signal(signal.SIGCONT)
    return job.communicate(timeout=TIMEOUT_SECONDS)[1]


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_the_restart_wins_even_if_the_old_job_saves_first(workspace, flags, has_checkpoint):
    saved = workspace.folder / "saved"
    flags += ["--save", saved, "--resume"]
    if has_checkpoint:
        workspace.tool("dist-run", *flags, "--steps=2")
    flags.append(f"--steps={FOREVER}")
    with running(workspace, *flags, "--metrics=old") as old:
        freeze_after(old, workspace.folder / "old", lines=1)
        with running(workspace, *flags, "--metrics=metrics") as new:
            freeze_after(new, workspace.folder / "metrics", lines=1)
            assert "another run has taken over" in ask_to_save(old)
            assert "is saved" in ask_to_save(new)
    assert (old.returncode, new.returncode) == (1, 0)
    assert saved_step(saved) == metrics_in(workspace.folder)[-1]["step"]
    assert not list(saved.glob("*.restart"))


def test_a_restart_that_is_refused_leaves_the_old_job_alone(workspace, flags):
    flags += ["--save=saved", "--resume", f"--steps={FOREVER}"]
    unfit = workspace.write_tensors({"x": DATA["x"]})
    with running(workspace, *flags, "--metrics=metrics") as old:
        freeze_after(old, workspace.folder / "metrics", lines=1)
        workspace.refused("dist-run", *flags, "--eval-data", unfit, mentions=["'y'"])
        assert "is saved" in ask_to_save(old)


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_job_that_wakes_leaves_its_restarts_metrics_alone(workspace, flags, has_checkpoint):
    metrics = workspace.folder / "metrics"
    flags += ["--save=saved", "--resume", "--metrics", metrics]
    if has_checkpoint:
        workspace.tool("dist-run", *flags, "--steps=2")
    with running(workspace, *flags, f"--steps={FOREVER}") as old:
        freeze_after(old, metrics, lines=3)
        workspace.tool("dist-run", *flags, "--steps=5")
        before = metrics.read_bytes()
        ask_to_save(old)
    assert metrics.read_bytes() == before
    assert [line["step"] for line in metrics_in(workspace.folder)] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("fate", ["trained on", "deleted", "pruned"])
def test_the_last_step_does_not_depend_on_what_becomes_of_the_start(workspace, flags, fate):
    workspace.tool("dist-run", *flags, "--save=source", "--steps=4")
    start = "source/checkpoint-4.json" if fate == "pruned" else "source"
    job = ["dist-run", *flags, "--load", start, "--save=tuned", "--resume"]
    workspace.tool(*job, "--steps=2")
    if fate == "deleted":
        shutil.rmtree(workspace.folder / "source")
    else:
        workspace.tool("dist-run", *flags, "--load=source", "--save=source", "--steps=5")
    for steps in (3, 7):
        workspace.tool(*job, "--steps", steps)
        assert saved_step(workspace.folder / "tuned") == 4 + steps


def without_privileges(workspace, *arguments):
    def obey_modes():
        drop_capability, overrides = 24, (1, 2)  # PR_CAPBSET_DROP; CAP_DAC_*.
        for capability in overrides:
            ctypes.CDLL(None).prctl(drop_capability, capability, 0, 0, 0)

    command = [TOOLS / "dist-run", *map(str, arguments)]
    place = {"cwd": workspace.folder, "capture_output": True, "text": True}
    return subprocess.run(
        command, **place, preexec_fn=obey_modes, timeout=TIMEOUT_SECONDS, check=False
    )


@pytest.mark.parametrize("denied", ["a shard", "the folder"])
def test_what_may_not_be_read_is_not_taken_for_lost(workspace, flags, denied):
    saved = workspace.folder / "saved"
    flags += ["--save", saved, "--save-every=2", "--resume", "--metrics=metrics"]
    workspace.tool("dist-run", *flags, "--steps=4")
    before = {path: path.read_bytes() for path in [*saved.iterdir(), workspace.folder / "metrics"]}
    path = max(saved.glob("*.safetensors")) if denied == "a shard" else saved
    path.chmod(0o300)
    result = without_privileges(workspace, *flags, "--steps=6")
    path.chmod(0o700)
    assert result.returncode == 1
    assert f"'{path}': Permission denied" in result.stderr
    assert {path: path.read_bytes() for path in before} == before


def test_a_save_keeps_the_files_of_a_manifest_that_it_may_not_read(workspace, flags):
    flags += ["--save=saved", "--save-every=1"]
    workspace.tool("dist-run", *flags, "--steps=2")
    older = workspace.folder / "saved" / "checkpoint-1.json"
    older.chmod(0)
    assert without_privileges(workspace, *flags, "--load=saved", "--steps=8").returncode == 0
    older.chmod(0o600)
    workspace.tool("dist-ckpt", "show", older)
    assert len(list(older.parent.glob("*rank0*"))) == 1 + 3


def test_a_checkpoint_that_the_first_rank_cannot_see(workspace, flags):
    workspace.tool("dist-run", *flags, "--save=saved1")
    launched = Launched(workspace, *mpirun(2), *shell('set -- "$@" --save saved$PMIX_RANK'))
    launched.refused("dist-run", *flags, "--resume", mentions=["rank 0 finds no checkpoint"])


@pytest.mark.parametrize("name", ["checkpoint.json", "checkpoint-7.json"])
def test_a_file_is_no_folder_to_resume_in(workspace, flags, name):
    workspace.tool("dist-run", *flags, "--save=saved")
    workspace.refused(
        "dist-run", *flags, f"--save=saved/{name}", "--resume", mentions=["not a folder"]
    )
