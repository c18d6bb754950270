"""What dist-run shows while it runs: progress, held-out losses and TensorBoard's events."""

import fcntl
import json
import os
import re
import struct
import subprocess
import termios

import numpy as np
import pytest

import oracle
from cases import OPTIMIZERS
from event_files import read_events, read_with_tensorboard
from harness import TIMEOUT_SECONDS, TOOLS, Workspace
from state_models import stack, stack_data, stack_plan
from test_launchers import Launched, mpirun

WIDTH, ROWS = 8, 4
MODEL = stack(layers=2, width=WIDTH, hidden=6, rows=ROWS)
DATA = stack_data(WIDTH, ROWS)
HELD_OUT = {name: -rows[: 3 * ROWS] for name, rows in DATA.items()}
ZERO = 'zero { axis: "dp" stage: 3 }'
LINE = r"step (\d+)/(\d+)  loss (\S+)  ([\d.]+) ms  ([\d.]+)([kM]?) samples/s  ([\d:]+) left"


def compiled(workspace, mesh, more=""):
    return workspace.compile(workspace.write("model", ".mlir", MODEL), stack_plan(mesh, more))


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compiled(Workspace(tmp_path_factory.mktemp("watched")), "pp=2, dp=2", ZERO)


def test_a_log_gets_plain_lines(workspace, program):
    flags = ("--data", workspace.write_tensors(DATA), "--steps", 3, "--metrics", "metrics")
    log = workspace.warnings("dist-run", program, *flags)
    assert not re.search("[\r\x1b]", log)
    step, last, loss, ms, rate, unit, left = re.match(LINE, log.splitlines()[-1]).groups()
    final = json.loads((workspace.folder / "metrics").read_text().splitlines()[-1])
    assert (step, last, left) == ("3", "3", "0:00")
    assert float(loss) == pytest.approx(final["loss"], rel=1e-5)
    per_second = float(rate) * {"": 1, "k": 1e3, "M": 1e6}[unit]
    assert per_second * float(ms) / 1000 == pytest.approx(ROWS, rel=0.1)


def test_the_time_left_is_that_of_the_remaining_steps(workspace, program):
    steps = 10**9
    flags = ("--data", workspace.write_tensors(DATA), "--steps", steps)
    with Launched(workspace).start(program, *flags) as process:
        line = process.stderr.readline()
        process.terminate()
    _, _, _, ms, _, _, left = re.match(LINE, line).groups()
    hours, minutes, seconds = map(int, left.split(":"))
    assert 3600 * hours + 60 * minutes + seconds == pytest.approx(
        steps * float(ms) / 1000, rel=0.05
    )


def test_a_terminal_gets_one_line_that_fits(workspace, program):
    columns = 72
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    data = workspace.write_tensors(DATA)
    subprocess.run(
        [TOOLS / "dist-run", program, "--data", data, "--steps", "3"],
        env={**os.environ, "TERM": "xterm"},
        stderr=theirs,
        timeout=TIMEOUT_SECONDS,
        check=True,
    )
    os.close(theirs)
    shown = b""
    while not shown.endswith(b"\n"):
        shown += os.read(ours, 4096)
    os.close(ours)
    assert shown.count(b"\n") == 1
    lines = [line.removesuffix("\x1b[K") for line in shown.decode().strip().split("\r")]
    assert lines[0].startswith("step 1/3")
    assert lines[-1].startswith("step 3/3")
    assert all(re.match(LINE, line) and len(line) < columns for line in lines)


@pytest.mark.full
def test_held_out_losses_are_pytorchs(workspace, exported):
    case, sgd = exported("tiny"), OPTIMIZERS["sgd"]
    program = workspace.compile(case.onnx, case.plan("dp=2", sgd))
    # Three batches, and rows that fill no fourth.
    held_out = workspace.write_tensors({name: rows[48:75] for name, rows in case.data.items()})

    def expected(step, batches):
        weights = case.reference(sgd, step).parameters
        losses = [oracle.forward(case.module, each, weights) for each in case.batches[6:9]]
        return pytest.approx(np.mean(losses[:batches]), rel=1e-5)

    run = workspace.run(program, case.data, "--eval-data", held_out, "--eval-every", 2, steps=5)
    assert [line["step"] for line in run.metrics] == [1, 2, 3, 4, 5]
    found = {line["step"]: line["eval_loss"] for line in run.metrics if "eval_loss" in line}
    assert found == {step: expected(step, 3) for step in (2, 4, 5)}
    run = workspace.run(program, case.data, "--eval-data", held_out, "--eval-steps", 2, steps=2)
    assert [line.get("eval_loss") for line in run.metrics] == [None, expected(2, 2)]
    saved, metrics = workspace.new_path("checkpoint"), workspace.new_path("metrics")
    workspace.run(program, case.data, steps=2, save=saved)
    flags = ("--load", saved, "--steps", 0, "--eval-data", held_out, "--metrics", metrics)
    workspace.tool("dist-run", program, *flags)
    assert json.loads(metrics.read_text()) == {"step": 2, "eval_loss": expected(2, 3)}
    notes = workspace.warnings("dist-run", program, "--load", saved, "--eval", "--data", held_out)
    assert "after the checkpoint's 2 batches" in notes


def check_training_is_undisturbed(workspace, program):
    flags = ("--shuffle", 3, "--threads", 1)
    evaluation = ("--eval-data", workspace.write_tensors(HELD_OUT), "--eval-every", 2)
    plain = workspace.train(program, DATA, *flags, steps=3)
    watched = workspace.run(program, DATA, *flags, *evaluation, steps=3, save="watched")
    losses = [line.pop("eval_loss", None) for line in watched.metrics]
    oracle.assert_identical(watched, plain)
    apart = workspace.run(program, HELD_OUT, "--eval", "--load", "watched", steps=3)
    assert losses[0] is None
    assert losses[2] == pytest.approx(np.mean(apart.losses), rel=1e-6)


def test_evaluation_leaves_training_as_it_is(workspace, program):
    check_training_is_undisturbed(workspace, program)


@pytest.mark.full
def test_evaluation_under_mpirun(workspace):
    program = compiled(workspace, "pp=2")
    launched = Launched(workspace, *mpirun(2))
    flags = ("--eval-data", workspace.write_tensors(HELD_OUT), "--eval-every", 2, "--threads", 1)
    run = launched.run(program, DATA, *flags, "--tensorboard", "events", steps=3)
    oracle.assert_identical(run, workspace.run(program, DATA, *flags, steps=3))
    assert launched.messages.count("step 2/3  eval_loss") == 1
    assert len(list((workspace.folder / "events").iterdir())) == 1


def test_evaluation_on_gpus(gpu):
    check_training_is_undisturbed(gpu, compiled(gpu, "dp=2", ZERO))


def test_bad_held_out_data_costs_no_training(workspace, program):
    huge = {name: np.full(rows.shape, 1e300) for name, rows in HELD_OUT.items()}
    flags = ("--data", workspace.write_tensors(DATA), "--eval-data", workspace.write_tensors(huge))
    more = ("--steps", 2, "--save", "saved", "--metrics", "metrics")
    result = workspace._call("dist-run", (program, *flags, *more))
    assert result.returncode == 1
    assert "evaluating --eval-data after step 2" in result.stderr
    assert len((workspace.folder / "metrics").read_text().splitlines()) == 2
    assert workspace.tool("dist-ckpt", "show", "saved").startswith("step 2")


def test_a_failure_says_that_it_came_in_an_evaluation(workspace, program):
    huge = {name: np.full(rows.shape, 1e300) for name, rows in HELD_OUT.items()}
    flags = ("--data", workspace.write_tensors(DATA), "--eval-data", workspace.write_tensors(huge))
    mentions = ["evaluating --eval-data after step 1", "1e+300"]
    workspace.refused(
        "dist-run", program, *flags, "--steps", 2, "--eval-every", 1, mentions=mentions
    )


def test_bad_options_are_refused_before_the_first_step(workspace, program):
    data = workspace.write_tensors(DATA)
    half = workspace.write_tensors({"x": DATA["x"]})
    for flags, mentions in [
        (("--eval-every", 2), ["--eval-data"]),
        (("--eval-data", data, "--eval-steps", 0), ["--eval-steps", "'0'"]),
        (("--eval-data", data, "--eval"), ["--steps 0"]),
        (("--eval-data", half), ["--eval-data", "'y'"]),
        (("--eval-data", half, "--outputs", half), ["--outputs", "--eval-data"]),
        (("--tensorboard", data), ["--tensorboard", "not a folder"]),
    ]:
        message = workspace.refused("dist-run", program, "--data", data, *flags, mentions=mentions)
        assert "step 1/" not in message


def resumed_run(workspace, program):
    """Writes steps 1 to 4, and then 3 to 5 again on other data. Returns what should be left."""
    held_out = workspace.write_tensors(HELD_OUT)
    flags = ("--tensorboard", "runs/one", "--eval-data", held_out, "--eval-every", 2)
    first = workspace.run(program, DATA, *flags, "--save-every", 2, steps=4, save="saved")
    again = workspace.run(program, HELD_OUT, *flags, "--load", "saved/checkpoint-2.json", steps=3)
    expected = {}
    for line in first.metrics[:2] + again.metrics:
        for name in line.keys() - {"step"}:
            expected.setdefault(name, []).append([line["step"], float(np.float32(line[name]))])
    assert expected.keys() == {"loss", "lr", "grad_norm", "step_ms", "eval_loss"}
    return workspace.folder / "runs/one", expected


def test_events_hold_the_metrics(workspace, program):
    folder, expected = resumed_run(workspace, program)
    assert read_events(folder) == expected


@pytest.mark.full
def test_tensorboard_reads_them(workspace, program):
    folder, expected = resumed_run(workspace, program)
    assert read_with_tensorboard(folder) == expected
