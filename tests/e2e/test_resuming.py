"""The same command again, with --resume; and ranks that were not given the same command."""

import json
import os
import signal
import subprocess
import time

import numpy as np
import pytest

from faults import metrics_in
from harness import TIMEOUT_SECONDS, TOOLS, Workspace
from state_models import assert_same_bits, saved_step, stack, stack_data, stack_plan, whole_state
from test_launchers import Launched, mpirun, shell

WIDTH, ROWS = 8, 4
DATA = stack_data(WIDTH, ROWS)
full = pytest.mark.full


def compiled(workspace, plan):
    return workspace.compile(workspace.write("model", ".mlir", stack(1, WIDTH, 8, ROWS)), plan)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compiled(Workspace(tmp_path_factory.mktemp("program")), stack_plan("dp=3"))


@pytest.fixture
def job(workspace, program):
    """A command that has been run to its end, and has kept the steps 6, 8 and 9."""
    data = workspace.write_tensors(DATA)
    command = ["dist-run", program, "--data", data, "--shuffle", 3, "--steps", 9, "--resume"]
    command += ["--save", "saved", "--save-every", 2, "--metrics", "metrics", "--threads", 1]
    command += ["--eval-data", data, "--eval-every", 4, "--outputs", "outputs"]
    workspace.tool(*command)
    return command


def results_in(workspace):
    state = {name: value.tobytes() for name, value in whole_state(workspace, "saved").items()}
    return state, metrics_in(workspace.folder), (workspace.folder / "outputs").read_bytes()


def flip_a_bit(path):
    contents = bytearray(path.read_bytes())
    contents[-20] ^= 1
    path.write_bytes(contents)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])


def shard_of(manifest):
    return manifest.parent / max(json.loads(manifest.read_text())["header_crc32c"])


DAMAGE = {
    "bit": lambda manifest: flip_a_bit(shard_of(manifest)),
    "torn": lambda manifest: cut_short(shard_of(manifest)),
    "missing": lambda manifest: shard_of(manifest).unlink(),
    "manifest": cut_short,
    "version": lambda manifest: manifest.write_text(
        manifest.read_text().replace('"version":2', '"version":3')
    ),
    "empty": lambda manifest: manifest.write_text(""),
}


def test_the_first_run_is_a_plain_one_and_another_changes_nothing(workspace, program, job):
    before = results_in(workspace)
    assert "with 0 steps left" in workspace.warnings(*job)
    assert results_in(workspace) == before
    plain = workspace.new_path("plain")
    workspace.run(program, DATA, "--shuffle", 3, "--threads", 1, steps=9, save=plain)
    assert_same_bits(whole_state(workspace, "saved"), whole_state(workspace, plain))
    assert [line["step"] for line in before[1] if "eval_loss" in line] == [4, 8, 9]


@pytest.mark.parametrize(
    ("damage", "processes"), [*((name, 0) for name in DAMAGE), pytest.param("bit", 3, marks=full)]
)
def test_damaged_checkpoints_are_passed_over(workspace, job, damage, processes):
    before, saved = results_in(workspace), workspace.folder / "saved"
    DAMAGE[damage](saved / "checkpoint.json")
    if damage in ("bit", "manifest"):
        DAMAGE[damage](saved / "checkpoint-8.json")
    cut_short(workspace.folder / "metrics")
    (workspace.folder / "outputs").unlink()
    messages = (Launched(workspace, *mpirun(3)) if processes else workspace).warnings(*job)
    passed = 2 if damage in ("bit", "manifest") else 1
    assert messages.count("warning: passing over") == passed
    assert f"resuming after step {6 if passed == 2 else 8}" in messages
    assert "another run" not in messages
    assert results_in(workspace) == before


def test_it_does_not_start_over_if_all_are_damaged(workspace, job):
    for manifest in (workspace.folder / "saved").glob("*.json"):
        DAMAGE["bit"](manifest)
    workspace.refused(*job, mentions=["no checkpoint in 'saved' is whole", "checksum"])


@pytest.mark.parametrize(("damage", "old_steps"), [("torn", 8), ("manifest", 8), ("bit", 2)])
def test_it_never_falls_back_to_another_run(workspace, program, damage, old_steps):
    saved = workspace.folder / "saved"
    command = ["dist-run", program, "--data", workspace.write_tensors(DATA), "--save", saved]
    workspace.tool(*command, "--steps", old_steps, "--save-every", 1, "--shuffle", 1)
    command += ["--save-every", 3, "--shuffle", 2]
    workspace.tool(*command, "--steps", 3)
    # A restart neither adopts the other run's checkpoints nor prunes them.
    workspace.tool(*command, "--steps", 6, "--resume")
    DAMAGE[damage](saved / "checkpoint.json")
    assert "resuming after step 3" in workspace.warnings(*command, "--steps", 3, "--resume")
    DAMAGE[damage](saved / "checkpoint-3.json")
    before = sorted(saved.iterdir())
    mentions = ["another run wrote", f"checkpoint-{old_steps}.json"]
    workspace.refused(*command, "--steps", 6, "--resume", mentions=mentions)
    assert sorted(saved.iterdir()) == before


def test_shards_without_a_manifest_get_a_warning(workspace, job):
    for manifest in (workspace.folder / "saved").glob("*.json"):
        manifest.unlink()
    assert "holds shards but no manifest" in workspace.warnings(*job)


def test_a_frozen_job_yields_to_its_restart(workspace, program):
    """It saves at every step, so it is most likely frozen within a save."""
    saved = workspace.folder / "saved"
    flags = [program, "--data", workspace.write_tensors(DATA), "--save", saved, "--resume"]
    flags += ["--save-every=1", "--threads=1"]
    command = [TOOLS / "dist-run", *flags, "--steps=1000000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as frozen:
        try:
            while not list(saved.glob("checkpoint-*.json")):
                assert frozen.poll() is None
                time.sleep(0.002)
            frozen.send_signal(signal.SIGSTOP)
            os.waitpid(frozen.pid, os.WUNTRACED)
            last = saved_step(saved) + 5
            workspace.tool("dist-run", *flags, "--steps", last)
            before = {path: path.read_bytes() for path in saved.iterdir()}
            frozen.send_signal(signal.SIGCONT)
            _, messages = frozen.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            frozen.kill()
    assert frozen.returncode == 1
    assert "another run has saved" in messages
    assert {path: path.read_bytes() for path in before} == before
    assert saved_step(saved) == last


def test_a_later_version_is_no_damage(workspace, job):
    manifest = workspace.folder / "saved" / "checkpoint.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "version": 99, "new": 1}))
    workspace.refused(*job, mentions=["version 99"])


def test_the_steps_count_from_the_checkpoint_that_the_job_starts_from(workspace, program, job):
    command = ["dist-run", program, "--data", workspace.write_tensors(DATA), "--resume"]
    command += ["--load", "saved", "--steps", 4]
    for _ in range(2):
        workspace.tool(*command, "--save", "tuned")
        assert saved_step(workspace.folder / "tuned") == 13
    workspace.refused(*command, "--save", "saved", mentions=["drop --load"])
    workspace.refused(*command, mentions=["--resume needs a folder"])


def test_weights_that_hold_nan_are_not_saved_even_first(workspace, program):
    bad = workspace.write_tensors({**DATA, "y": DATA["y"] * np.nan})
    command = ("dist-run", program, "--find-nan", "never", "--data")
    workspace.refused(*command, bad, "--save", "saved", mentions=["diverged", "holds NaN"])
    messages = workspace.warnings(*command, workspace.write_tensors(DATA), "--eval-data", bad)
    assert "warning: eval_loss after step 1 is NaN" in messages


def refused_with(workspace, program, own, *flags, mentions):
    """Rank 1 of three gets the arguments `own` too, and each rank the data `data$RANK`."""
    for rank in range(3):
        if not (workspace.folder / f"data{rank}").exists():
            workspace.write_tensors(DATA).rename(workspace.folder / f"data{rank}")
        if not (workspace.folder / f"program{rank}").exists():
            (workspace.folder / f"program{rank}").symlink_to(program)
    script = 'set -- "$@" program$PMIX_RANK --data data$PMIX_RANK\n'
    script += f'[ $PMIX_RANK != 1 ] || set -- "$@" {own}'
    launched = Launched(workspace, *mpirun(3), *shell(script))
    mentions = ["rank 1 differs from ranks 0, 2 in ", *mentions]
    launched.refused("dist-run", "--metrics", "metrics", *flags, mentions=mentions)


@pytest.mark.parametrize(
    "own",
    [
        "--steps 2",
        *(
            pytest.param(own, marks=full)
            for own in ("--shuffle 1", "--eval", "--save saved", "--outputs outputs")
        ),
    ],
)
def test_a_rank_with_other_options(workspace, program, own):
    refused_with(workspace, program, own, mentions=[f"in {own.split()[0]}:"])


@pytest.mark.parametrize("batches", [5, pytest.param(100_000, marks=full)])
def test_a_rank_with_other_data(workspace, program, batches):
    """In a small file one value is enough. In a large one, a hundredth of them in a row is."""
    data = stack_data(WIDTH, ROWS, batches)
    for rank in (0, 2, 1):
        data["y"][batches : batches + 1 + batches * ROWS // 100, 3] += rank == 1
        workspace.write_tensors(data).rename(workspace.folder / f"data{rank}")
    refused_with(workspace, program, "", mentions=["the tensor 'y' of --data"])


@full
def test_a_rank_with_another_program(workspace, program):
    compiled(workspace, stack_plan("dp=3", "seed: 1")).rename(workspace.folder / "program1")
    refused_with(workspace, program, "", mentions=["in the program"])


@full
@pytest.mark.parametrize("kind", ["the checkpoint", "of --load"])
def test_a_rank_with_another_start(workspace, program, kind):
    """Both are of step 1."""
    for seed, name in enumerate(("usual", "odd")):
        folder = name if kind == "the checkpoint" else f"{name}.saved"
        workspace.run(program, DATA, "--shuffle", seed, save=workspace.folder / folder)
        if folder != name:
            workspace.tool("dist-ckpt", "merge", folder, "-o", name)
    refused_with(
        workspace, program, "--load odd", "--load", "usual", "--shuffle=0", mentions=[kind]
    )
