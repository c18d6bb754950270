"""A loss that is not finite names its cause."""

import os
import re
import shlex
import shutil

import numpy as np
import pytest
import torch

from cases import LOSS, OPTIMIZERS, Case
from harness import TOOLS, Workspace
from test_launchers import Launched, mpirun

T = "tensor<4x3xf32>"
SGD = "optimizer { sgd { lr: 0.01 } }\n"
DP = 'mesh: "dp=2" shard { match: "x" spec: "dp" }\n'
ONES = np.ones((4, 3), np.float32)
LOG = f"%y = nn.log %h : {T}"
# The line of the model on which `body` starts.
FIRST_LINE = 5


def model(body):
    """`body` makes %y from %h = x * w, where w starts as ones."""
    return f"""func.func @main() {{
      %x = nn.input "x" : {T}
      %w = nn.parameter "w" init(dense<1.0> : {T}) : {T}
      %h = nn.mul %x, %w : {T}
      {body}
      %loss = nn.reduce sum %y over [0, 1] : {T} -> tensor<f32>
      nn.output "loss" %loss : tensor<f32>
      return }}"""


def compiled(workspace, body, plan=SGD, *flags):
    (workspace.folder / "model.mlir").write_text(model(body))
    return workspace.compile("model.mlir", LOSS + plan, *flags)


def batches(*last_elements):
    """A batch of ones for each, but for its last element."""
    rows = np.tile(ONES, (len(last_elements), 1, 1))
    rows[:, -1, -1] = last_elements
    return {"x": rows}


def log_of(workspace, program, data, *flags, steps=1):
    data = workspace.write_tensors(data)
    return workspace.warnings("dist-run", program, "--data", data, "--steps", steps, *flags)


def op_at(name, line=0):
    return f"nn.{name} at model.mlir:{FIRST_LINE + line}:"


def check_the_logarithm_is_named(workspace):
    log = log_of(workspace, compiled(workspace, LOG, DP + SGD), batches(1, 2, -1, 1), steps=4)
    assert log.count("warning: the loss of step") == 1
    assert f"step 3 is NaN:\n  the first op to give NaN is {op_at('log')}" in log
    assert "step 4/4" in log


def test_the_op_is_named_and_the_run_goes_on(workspace):
    check_the_logarithm_is_named(workspace)


def test_on_gpus(gpu):
    check_the_logarithm_is_named(gpu)


@pytest.mark.full
def test_under_mpirun(workspace):
    launched = Launched(workspace, *mpirun(2))
    check_the_logarithm_is_named(launched)
    program, data = next(workspace.folder.glob("program-*")), batches(1, 2, -1)
    flags = ("--data", workspace.write_tensors(data), "--find-nan", 3)
    assert launched.tool("dist-run", program, *flags).count(op_at("log")) == 1


def test_an_overflow_is_told_from_the_nan_that_follows(workspace):
    body = f"%e = nn.exp %h : {T}\n%y = nn.div %e, %e : {T}"
    log = log_of(workspace, compiled(workspace, body), batches(100))
    assert f"the first op to give inf is {op_at('exp')}" in log
    assert f"the first op to make NaN of that is {op_at('div', 1)}" in log


def test_harmless_values_are_not_blamed(workspace):
    body = f"""%mask = nn.input "mask" : {T}
        %scores = nn.add %h, %mask : {T}
        %p = nn.softmax %scores along 1 : {T}
        %unused = nn.log %mask : {T}
        %zero = nn.fill 0.0 : {T}
        %is = nn.compare gt %mask, %zero : {T}
        %picked = nn.select %is, %unused, %h : {T}
        %root = nn.sqrt %picked : {T}
        %y = nn.mul %p, %root : {T}"""
    program = compiled(workspace, body)
    mask = np.zeros_like(ONES)
    mask[:, 0] = -np.inf
    assert "warning" not in log_of(workspace, program, {**batches(1), "mask": mask})
    log = log_of(workspace, program, {**batches(-1), "mask": mask})
    assert f"the first op to give NaN is {op_at('sqrt', 7)}" in log
    assert "mask" not in log
    mask[2] = -np.inf
    log = log_of(workspace, program, {**batches(1), "mask": mask})
    assert "the input 'mask' holds -inf" in log
    assert f"the first op to make NaN of that is {op_at('softmax', 2)}" in log


def test_inputs_and_weights_are_named_as_such(workspace):
    program = compiled(workspace, f"%y = nn.sqrt %h : {T}")
    assert "the input 'x' holds NaN" in log_of(workspace, program, batches(1, np.nan), steps=2)
    weights = workspace.write_tensors({"w": ONES * np.inf})
    log = log_of(workspace, program, batches(1), "--load", weights)
    assert "the parameter 'w' holds inf\n  it did so when the run began" in log
    # The root of 0 is finite, and its slope is not.
    log = log_of(workspace, program, batches(1, 0, 1), steps=3)
    assert "step 3 is NaN:\n  the parameter 'w' holds NaN\nstep 2 made it so" in log
    assert f"the first op to give inf is the derivative of {op_at('sqrt')}" in log
    log = log_of(workspace, program, batches(1, 0, -1), "--eval", steps=3)
    assert f"step 3 is NaN:\n  the first op to give NaN is {op_at('sqrt')}" in log


@pytest.mark.full
def test_a_step_that_is_too_long_is_the_optimizers(workspace):
    program = compiled(workspace, f"%y = nn.neg %h : {T}", "optimizer { sgd { lr: 1e30 } }")
    log = log_of(workspace, program, batches(1e10, 1), steps=2)
    assert "the parameter 'w' holds inf\nthe optimizer made it so in step 1" in log


def test_float16(workspace):
    body = f"""%square = nn.dot "bi,ci->bc" %h, %w : {T}, {T} -> tensor<4x4xf32>
        %y = nn.dot "bc,ci->bi" %square, %w : tensor<4x4xf32>, {T} -> {T}"""
    program = compiled(workspace, body, SGD + 'precision: "f16"')
    # Gradients that overflow under the loss scale are no cause for a warning.
    log = log_of(workspace, program, batches(1), steps=3)
    assert "loss_scale 16384" in log
    assert "warning" not in log
    rows = np.stack([ONES, 30_000 * ONES])
    log = log_of(workspace, program, {"x": rows}, steps=2)
    assert op_at("dot") in log
    assert "too large for float16" in log


class Logarithm(torch.nn.Module):
    def forward(self, h):
        return (h + 20).log()


class Layered(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 3), Logarithm(), torch.nn.Linear(3, 1))

    def forward(self, x):
        return self.layers(x).mean()


@pytest.mark.full
def test_the_layer_of_an_export_is_named_in_any_layout(workspace):
    torch.manual_seed(0)
    case = Case(Layered(), [{"x": ONES}], "").export(workspace.folder / "model.onnx")
    more = 'pipeline { axis: "pp" micro_batches: 2 } zero { axis: "dp" stage: 3 }'
    program = workspace.compile(case.onnx, case.plan("pp=2, dp=2", OPTIMIZERS["adamw"]) + more)
    rows = np.stack([ONES, ONES])
    rows[1, :2, 0] = (-1e6, 1e6)
    log = log_of(workspace, program, {"x": rows}, steps=2)
    assert re.search(r"the first op to give NaN is nn.log .*at layers.1 \(", log)
    assert "test_non_finite.py:" in log


@pytest.mark.full
def test_a_resumed_run_is_looked_into_from_its_checkpoints(workspace):
    program, data = compiled(workspace, LOG), batches(1, 1, 1, 1, 1, 1, -1, 1)
    log_of(workspace, program, data, "--save", "saved", steps=2)
    flags = ("--load", "saved", "--save", "saved", "--save-every", 1, "--keep", 4)
    assert op_at("log") in log_of(workspace, program, data, *flags, steps=5)
    flags = (program, "--data", workspace.write_tensors(data), "--load", "saved", "--find-nan")
    assert op_at("log") in workspace.tool("dist-run", *flags, 7)
    assert "step 6 is finite" in workspace.tool("dist-run", *flags, 6)
    workspace.refused("dist-run", *flags, 2, mentions=["step 2", "earlier checkpoint"])
    workspace.refused("dist-run", *flags, 7, "--steps", 2, mentions=["drop --steps"])


def test_a_run_does_without_the_search(workspace):
    bare = compiled(workspace, LOG, SGD, "--no-source")
    assert "step 1 is NaN; the cause is named only" in log_of(workspace, bare, batches(-1))
    program = compiled(workspace, LOG)
    assert "warning" not in log_of(workspace, program, batches(-1), "--find-nan", "never")


@pytest.mark.full
def test_a_program_that_was_replaced_is_not_looked_into(workspace):
    program = compiled(workspace, LOG)
    data = workspace.write_tensors(batches(*[1] * 2000, -1))
    os.mkfifo(workspace.folder / "metrics")
    flags = ("--data", data, "--steps", 2001, "--metrics", "metrics")
    # The run cannot get far before its metrics are read.
    with Launched(workspace).start(program, *flags) as process:
        assert process.stderr.readline().startswith("step 1/")
        compiled(workspace, f"%y = nn.sqrt %h : {T}").replace(program)
        (workspace.folder / "metrics").read_text()
        assert "has changed since the run began" in process.stderr.read()


@pytest.mark.full
def test_without_a_compiler_the_command_is_printed(workspace):
    program = compiled(workspace, LOG)
    alone = Workspace(workspace.folder)
    alone.variables["PATH"] = ""
    runner = shutil.copy(TOOLS / "dist-run", workspace.folder)
    data = workspace.write_tensors(batches(-1)).rename(workspace.folder / "it's data")
    log = alone.warnings(runner, program, "--data", data)
    assert "cannot run dist-compile" in log
    assert op_at("log") in workspace.tool(*shlex.split(log.splitlines()[-1]))


@pytest.mark.full
@pytest.mark.parametrize(
    "more",
    [
        'pipeline { axis: "pp" micro_batches: 2 schedule: "zb-h1" } zero { axis: "dp" stage: 2 }',
        'pipeline { axis: "pp" micro_batches: 2 loss: "mean" } recompute: "blocks.*"',
        'pipeline { axis: "pp" micro_batches: 2 } precision: "bf16" zero { axis: "dp" stage: 3 }',
    ],
)
def test_a_weight_deep_in_a_gpt(workspace, exported, more):
    case = exported("gpt-even")
    plan = case.plan("pp=2, dp=2, tp=2", OPTIMIZERS["adamw"]) + more
    weights = {name: each.detach().numpy().copy() for name, each in case.module.named_parameters()}
    weights["blocks.1.up.weight"][5] = 3e38
    flags = ("--load", workspace.write_tensors(weights))
    log = log_of(workspace, workspace.compile(case.onnx, plan), case.data, *flags)
    assert re.search(r" is nn.dot .*at blocks.1.up \(", log), log
