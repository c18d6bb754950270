"""However gradients travel, and whichever ranks update, training gives the one-device result."""

import numpy as np
import pytest

import oracle
from cases import GPU_STEPS, OPTIMIZERS, STEPS
from oracle import Optimizer
from test_launchers import Launched, mpirun
from test_zero import EVERYTHING, ONE_F_ONE_B, chain, full, scheduled

# Rates under which a small model is treated as a large one is.
SLOW_MEMORY = "{latency = 0.0, memory = 1.0e6}"
SLOW_LINK = "{latency = 0.0, link = 1.0e3, arithmetic = 1.0e18}"
# AdamW would hide a wrong norm, since it is blind to the gradient's scale.
CLIPPED = Optimizer("sgd", lr=0.05, momentum=0.9, clip_norm=0.25)


def imported(workspace, case, rates):
    path = workspace.new_path("model", ".mlir")
    workspace.tool("dist-import", case.onnx, "-o", path)
    opening = "module attributes {"
    text = path.read_text()
    assert opening in text
    path.write_text(text.replace(opening, f"{opening}nn.update_rates = {rates}, ", 1))
    return path


@pytest.mark.parametrize(
    ("name", "mesh", "more", "rates", "optimizer"),
    [
        ("wide", "dp=2", "", SLOW_MEMORY, CLIPPED),
        ("wide", "dp=3, tp=2", "", SLOW_LINK, CLIPPED),
        ("gpt-ragged", EVERYTHING, ONE_F_ONE_B, SLOW_MEMORY, OPTIMIZERS["adamw"]),
        ("gpt-ragged", "dp=2", "", SLOW_MEMORY, OPTIMIZERS["momentum"]),
        full("wide", "", "", SLOW_MEMORY, CLIPPED),
        full("wide", "dp=4, tp=2", "", SLOW_MEMORY, OPTIMIZERS["cosine"]),
        full("gpt-uneven", "dp=3, tp=2", "", SLOW_MEMORY, CLIPPED),
        full("gpt-sparse", "dp=2, tp=2", "", SLOW_LINK, CLIPPED),
        full("gpt-even", "dp=2", 'recompute: "blocks.*"', SLOW_MEMORY, OPTIMIZERS["sgd"]),
        full("gpt-ragged", EVERYTHING, scheduled("zb-v", 4), SLOW_MEMORY, CLIPPED),
        full("gpt-ragged", "dp=2", "pipeline { micro_batches: 3 }", SLOW_MEMORY, CLIPPED),
        full("cnn", "dp=2", "", SLOW_MEMORY, CLIPPED),
        full("fused", "dp=2", "", SLOW_MEMORY, CLIPPED),
    ],
)
def test_each_way_matches_pytorch(workspace, exported, name, mesh, more, rates, optimizer):
    case = exported(name)
    program = workspace.compile(imported(workspace, case, rates), case.plan(mesh, optimizer) + more)
    oracle.assert_matches(
        workspace.train(program, case.data, steps=STEPS), case.reference(optimizer)
    )


@pytest.mark.parametrize("rates", [SLOW_MEMORY, full(SLOW_LINK)])
def test_on_the_gpu(gpu, exported, rates):
    case = exported("wide")
    program = gpu.compile(imported(gpu, case, rates), case.plan("dp=2", CLIPPED))
    run = gpu.train(program, case.data, steps=GPU_STEPS)
    oracle.assert_matches(run, case.reference(CLIPPED, GPU_STEPS))


def test_processes_give_the_same_bits_with_and_without_shared_memory(workspace, exported):
    case = exported("wide")
    model = imported(workspace, case, SLOW_MEMORY)
    program = workspace.compile(model, case.plan("dp=3", OPTIMIZERS["adamw"]))
    threads = workspace.train(program, case.data, "--threads", 1, steps=STEPS)
    for setting in "01":
        launched = Launched(workspace, "env", f"MESHWRIGHT_SHARED_MEMORY={setting}", *mpirun(3))
        run = launched.train(program, case.data, "--threads", 1, steps=STEPS)
        oracle.assert_identical(run, threads)


@pytest.mark.parametrize("precision", ["bf16", full("f32"), full("f16")])
def test_a_checkpoint_passes_between_a_sharded_update_and_a_plain_one(
    workspace, exported, precision
):
    """With two ranks, both add the same two numbers for each element of a gradient."""
    case = exported("tiny")
    plan = case.plan("dp=2", Optimizer("adamw", lr=1e-3)) + f'precision: "{precision}"\n'
    model = imported(workspace, case, "{latency = 0.0, memory = 1.0e6, link = 1.0e30}")
    sharded, plain = (workspace.compile(model, plan + more) for more in ("", "zero { stage: 0 }"))
    first, second = workspace.new_path("checkpoint"), workspace.new_path("checkpoint")
    workspace.run(sharded, case.data, steps=2, save=first)
    workspace.run(plain, case.data, "--load", first, steps=2, save=second)
    resumed = workspace.train(sharded, case.data, "--load", second, steps=2)
    straight = workspace.train(plain, case.data, steps=6)
    straight.metrics[:4] = []
    oracle.assert_identical(resumed, straight)


def test_large_weights_are_updated_in_parts_and_thin_gradients_are_not_sent(workspace):
    layers, width, ranks = 6, 2048, 4
    layer, model = 4 * width**2, 4 * width**2 * layers
    share = (ranks - 1) / ranks

    def report(rows, more=""):
        path = workspace.write("chain", ".mlir", chain(layers, width, rows))
        plan = f'mesh: "dp={ranks}" shard {{ match: "x" spec: "dp" }} {more}\n'
        (only,) = workspace.report(path, plan + "optimizer { adamw {} clip_norm: 1 }")[
            "rank_classes"
        ]
        assert all(each["local_shape"] == [width, width] for each in only["parameters"])
        return only

    plain, deep, thin = report(16, "zero { stage: 0 }"), report(16384), report(16)
    assert plain["state_bytes"] == 4 * model + 8
    assert deep["state_bytes"] == thin["state_bytes"] == (2 + 2 / ranks) * model + 8
    assert plain["sent_bytes"] == pytest.approx(2 * share * model, rel=0.001)
    assert deep["sent_bytes"] == pytest.approx(2 * share * model, rel=0.001)
    assert thin["sent_bytes"] == pytest.approx(share * model, rel=0.03)
    # A part of one gradient exists at a time, and no copy of a weight's part.
    assert thin["peak_bytes"] <= (1 + 2 / ranks) * model + 0.6 * layer


def test_the_norm_is_exact_where_the_samples_gradients_cancel(workspace):
    """Float32 inner products of these rows would miss the norm several times over."""
    rows, width, outputs = 6, 4099, 77
    x, y, w = (
        f"tensor<{a}x{b}xf32>" for a, b in ((rows, width), (rows, outputs), (width, outputs))
    )
    model = f"""module attributes {{nn.update_rates = {SLOW_MEMORY}}} {{ func.func @main() {{
      %x = nn.input "x" : {x}
      %y = nn.input "y" : {y}
      %w = nn.parameter "w" init(dense<0.0> : {w}) : {w}
      %p = nn.dot "bi,io->bo" %x, %w : {x}, {w} -> {y}
      %t = nn.mul %p, %y : {y}
      %loss = nn.reduce sum %t over [0, 1] : {y} -> tensor<f32>
      nn.output "loss" %loss : tensor<f32>
      return
    }} }}"""
    random = np.random.default_rng(0)
    near = random.standard_normal(width) + 1e-4 * random.standard_normal((rows, width))
    signs = np.outer([1, -1] * (rows // 2), random.standard_normal(outputs))
    data = {"x": near.astype(np.float32), "y": signs.astype(np.float32)}
    program = workspace.compile(
        workspace.write("model", ".mlir", model), "optimizer { sgd { lr: 1 } clip_norm: 1 }"
    )
    expected = np.linalg.norm(data["x"].astype(np.float64).T @ data["y"].astype(np.float64))
    for threads in (1, 2):
        (line,) = workspace.run(program, data, "--threads", threads).metrics
        assert line["grad_norm"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("rates", ["{link = 0.0}", "{speed = 1.0}", '"fast"'])
def test_bad_rates_are_refused(workspace, rates):
    text = f"module attributes {{nn.update_rates = {rates}}} {{ {chain(1, 4, 4)} }}"
    model = workspace.write("model", ".mlir", text)
    workspace.refused("dist-compile", model, "-o", "out", mentions=["nn.update_rates", "latency"])
