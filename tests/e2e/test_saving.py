"""Saves that are asked for by a signal, cut short, or out of space, and the memory they take."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from safetensors.numpy import save_file

import oracle
from harness import TIMEOUT_SECONDS, TOOLS, Workspace
from state_models import (
    assert_same_bits,
    saved_step,
    stack,
    stack_data,
    stack_plan,
    stack_weights,
    whole_state,
)
from test_launchers import EMULATED, Launched, lines_of, mpirun, shell
from usage import usage_of

WIDTH, ROWS = 16, 4
DATA = stack_data(WIDTH, ROWS)
PLAN = stack_plan("dp=2", "zero { stage: 3 }")
MIB = 1 << 20
# What docs/checkpoints.md allows a process beside its arena.
RUNTIME_BYTES = 64 * MIB


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Its state has 0.8 MB."""
    workspace = Workspace(tmp_path_factory.mktemp("program"))
    return workspace.compile(workspace.write("model", ".mlir", stack(1, WIDTH, 2048, ROWS)), PLAN)


def assert_is_unbroken(workspace, program, checkpoint):
    unbroken = workspace.new_path("unbroken")
    workspace.run(program, DATA, "--threads", 1, steps=saved_step(checkpoint), save=unbroken)
    assert_same_bits(whole_state(workspace, checkpoint), whole_state(workspace, unbroken))


@pytest.mark.parametrize(
    ("launcher", "sent"),
    [
        ("threads", signal.SIGTERM),
        ("one rank", signal.SIGTERM),
        pytest.param("gpus", signal.SIGTERM, marks=pytest.mark.full),
        pytest.param("mpirun", signal.SIGTERM, marks=pytest.mark.full),
        pytest.param("mpirun", signal.SIGUSR1, marks=pytest.mark.full),
    ],
)
def test_a_signal_saves_the_last_step(request, program, launcher, sent):
    workspace = request.getfixturevalue("gpu" if launcher == "gpus" else "workspace")
    words = ()
    if launcher == "gpus":
        words = EMULATED
        program = workspace.compile(workspace.write("m", ".mlir", stack(1, WIDTH, 8, ROWS)), PLAN)
    elif launcher != "threads":
        words = (*mpirun(2), *shell("echo $$ > process$PMIX_RANK"))
    flags = ("--save", "saved", "--threads", 1)
    with Launched(workspace, *words).training(program, DATA, *flags) as process:
        is_one = launcher == "one rank"
        os.kill(int((workspace.folder / "process1").read_text()) if is_one else process.pid, sent)
        _, messages = process.communicate(timeout=TIMEOUT_SECONDS)
    last = len(lines_of(workspace.folder / "metrics"))
    assert saved_step(workspace.folder / "saved") == last
    # Open MPI's own status says that it was terminated.
    if (launcher, sent) != ("mpirun", signal.SIGTERM):
        assert process.returncode == 0, messages
        assert messages.count(f"step {last} is saved") == 1
    assert_is_unbroken(workspace, program, workspace.folder / "saved")


def is_being_saved(process, checkpoint):
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if descriptor.readlink().parent == checkpoint:
                return True
    return False


def test_a_kill_never_loses_the_last_checkpoint(workspace, program):
    saved, data, draws = workspace.folder / "saved", workspace.write_tensors(DATA), random.Random(0)
    workspace.run(program, data, "--threads", 1, save=saved)
    command = [TOOLS / "dist-run", program, "--data", data, "--load", saved, "--save", saved]
    command += ["--threads=1", "--steps=1000000", "--save-every=1", "--keep=2"]
    cut_short, window = 0, 0.01
    for kill in range(50):
        before = saved_step(saved)
        flags = ["--no-snapshot"] * (kill % 2)
        with subprocess.Popen(command + flags, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr.readline().startswith(f"step {before + 1}/")
            while not is_being_saved(process, saved):
                assert process.poll() is None
            time.sleep(draws.uniform(0, window))
            process.kill()
        assert saved_step(saved) >= before
        # However fast the disk is, the moments come to span a whole save.
        window *= 1.25 if saved_step(saved) == before else 0.6
        cut_short += saved_step(saved) == before
        # The next run verifies the newest.
        for older in list(saved.glob("checkpoint-*.json")) * (kill % 10 == 0):
            workspace.tool("dist-ckpt", "show", older)
    assert cut_short >= 10, "the kills missed the saves"
    assert saved_step(saved) > 1
    assert_is_unbroken(workspace, program, saved)
    workspace.tool("dist-run", program, "--load", saved, "--save", saved, "--steps=0", "--keep=1")
    assert len(list(saved.glob("meshwright-*"))) == 2


@pytest.mark.parametrize("flags", ["--steps 1", "--steps 1000000000 --save-every 2"])
def test_a_full_disk_leaves_the_last_checkpoint(workspace, program, flags):
    disk = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = "mkdir -p disk; mount -t tmpfs -o size=1200k none disk\n"
    place = {"cwd": workspace.folder, "capture_output": True, "text": True}
    if (
        not shutil.which("unshare")
        or subprocess.run([*disk, mount], **place, check=False).returncode
    ):
        pytest.skip("this system lets no test mount a small file system of its own")
    run = f"{TOOLS}/dist-run {program} --data {workspace.write_tensors(DATA)} --threads 1"
    script = f"""{mount} {run} --steps 2 --save disk/saved
        {run} --load disk/saved --save disk/saved {flags} || echo status $?
        cp -r disk/saved kept"""
    result = subprocess.run([*disk, script], **place, timeout=TIMEOUT_SECONDS, check=True)
    assert result.stdout == "status 1\n"
    assert result.stderr.count("make room before the first save") == 1
    assert re.search(r"cannot write .*meshwright-save2.*No space left", result.stderr)
    assert saved_step(workspace.folder / "kept") == 2
    assert len(list((workspace.folder / "kept").iterdir())) == 3
    assert_is_unbroken(workspace, program, workspace.folder / "kept")


def test_damage_that_one_process_sees_stops_all(workspace, program):
    saved = workspace.folder / "saved"
    workspace.run(program, DATA, save=saved)
    shard = next(saved.glob("*rank1*"))
    contents = bytearray(shard.read_bytes())
    contents[-5000] ^= 1
    shard.write_bytes(contents)
    flags = ("--data", workspace.write_tensors(DATA), "--load", saved, "--metrics", "metrics")
    launched = Launched(workspace, *mpirun(2))
    message = launched.refused("dist-run", program, *flags, mentions=[shard.name])
    assert re.search(r"'(blocks|head)[\w.]*' in", message)


@pytest.mark.parametrize(
    "zero", ["", pytest.param('zero { stage: 2 partition: "by-size" }', marks=pytest.mark.full)]
)
def test_long_reductions_pass_through_little_memory_unchanged(workspace, zero):
    """Between processes they come in segments of 512 KiB, of which each piece here has several."""
    model = workspace.write("model", ".mlir", stack(1, 301, 3001, 3))
    program, data = workspace.compile(model, stack_plan("dp=3", zero)), stack_data(301, 3)
    places = (Launched(workspace, *mpirun(3)), workspace)
    oracle.assert_identical(
        *(place.train(program, data, "--threads=1", steps=2) for place in places)
    )


@pytest.mark.full
def test_no_process_needs_the_whole_model(workspace):
    def peak_bytes(*command, **options):
        return usage_of(workspace, *command, **options).peak_bytes

    ranks, layers, width, hidden = 8, 16, 1024, 4096
    weights = stack_weights(layers, width, hidden)
    model_bytes = sum(value.nbytes for value in weights.values())
    save_file(weights, workspace.folder / "weights")
    text = stack(layers, width, hidden, ranks, drawn=False)
    model = workspace.write(
        "m", ".mlir", f'module attributes {{nn.weights = "weights"}} {{{text}}}'
    )
    sgd = "optimizer { sgd { lr: 1e-6 } }\n"
    plan = workspace.write_plan(stack_plan(f"dp={ranks}", "zero { stage: 3 }", sgd))
    flags = ("--plan", plan, "-o", "program", "--report", "report.json")
    peaks = {"compiling": peak_bytes("dist-compile", model, *flags)}
    peaks["importing"] = peak_bytes("dist-import", model, "-o", "again.mlir")
    report = json.loads((workspace.folder / "report.json").read_text())
    predicted = max(each["peak_bytes"] for each in report["rank_classes"])

    data = workspace.write_tensors(stack_data(width, ranks))
    run = ("dist-run", "program", "--data", data, "--threads", 1)
    for name, more, snapshot in (
        ("saving", ("--save", "saved"), 0),
        ("loading weights", ("--load", "weights", "--steps=0"), 0),
        ("resuming", ("--load", "saved", "--save", "saved", "--steps=0"), 0),
        ("snapshots", ("--save", "saved", "--steps=2", "--save-every=1"), model_bytes / ranks),
    ):
        peaks[name] = peak_bytes(*run, *more, launcher=mpirun(ranks))
        assert peaks[name] - snapshot <= 1.1 * predicted + RUNTIME_BYTES, name
    assert peaks["saving"] >= 0.9 * predicted
    peaks["merging"] = peak_bytes("dist-ckpt", "merge", "saved", "-o", "merged")
    print(model_bytes // MIB, predicted // MIB, {name: peak // MIB for name, peak in peaks.items()})
    assert peaks["merging"] < RUNTIME_BYTES
    assert max(peaks.values()) < model_bytes * 0.9
