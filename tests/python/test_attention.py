"""Tiled attention against PyTorch in float64: alone, in layouts, and where it has to give way."""

import re

import numpy as np
import pytest
import torch

import meshwright as mw
import ptxas
from attention_cases import Case, expected_of, function_of
from meshwright.nn import functional
from precision_support import (
    BY_HEADS,
    BY_ROWS,
    EPSILONS,
    distance,
    gpt_like,
    tokens,
    torch_gpt,
    torch_gradients,
    updates,
)
from support import full, normal

SMALL = [
    Case(70, 70, 16, causal=True, fused=True),
    Case(21, 75, 7, 19, heads=4, key_heads=2, mask="padding", dropout=0.25),
]
MORE = [
    Case(128, 128, 64, heads=1, causal=True),
    Case(150, 150, 24, heads=1, causal=True, dropout=0.1),
    Case(64, 64, 32, heads=1, mask="bias", dropout=0.5),
    Case(133, 40, 8, heads=1, causal=True, wanted="kv"),
    Case(20, 140, 8, heads=3, key_heads=1, causal=True, wanted="v"),
    Case(140, 140, 8, heads=1, mask="window", wanted="q"),
    Case(90, 90, 6, heads=1, mask="left"),
    Case(33, 33, 5, mask="filled"),
    Case(1, 50, 128, 80, mask="bias", scale=-0.1),
    Case(40, 33, 1, 1),
]
LONG = [Case(600, 600, 64, heads=1, causal=True), Case(300, 530, 130, 3, heads=1, mask="window")]


def _assert_close(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        error = np.abs(np.asarray(found[name], np.float64) - wanted).max()
        assert error < tolerance * np.abs(wanted).max(), name


def _lowered(workspace, compiled, *arguments, target="cpu"):
    """The IR of the step, once memory is planned."""
    path = workspace.new_path("model", ".mlir")
    compiled.save_mlir(path, *arguments)
    passes = workspace.tool("dist-compile", "--list-passes", "--target", target).split()
    text = workspace.tool("dist-opt", path, *passes[: passes.index("--plan-memory") + 1])
    return text.split("exec.task")[1]


def test_results_and_gradients_on_the_cpu(workspace):
    cases = SMALL + MORE + LONG
    alone, several = (function_of(cases, threads=count) for count in (1, 3))
    found = alone()
    _assert_close(found, expected_of(cases), 1e-5)
    for name, value in several().items():
        np.testing.assert_array_equal(value, found[name], name)
    assert _lowered(workspace, alone).count("exec.attention") == 2 * len(cases)


@pytest.mark.parametrize(
    ("precision", "target", "cases"),
    [
        ("bf16", "cuda", SMALL),
        ("f16", "cpu", SMALL),
        full("bf16", "cpu", SMALL + MORE),
        full("f16", "cuda", SMALL + MORE),
    ],
    indirect=["target"],
)
def test_halves(workspace, precision, target, cases):
    compiled = function_of(cases, precision=precision, target=target)
    _assert_close(compiled(), expected_of(cases), 3 * EPSILONS[precision])
    assert _lowered(workspace, compiled, target=target).count("exec.attention") == 2 * len(cases)


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_heads_and_a_fused_product_cost_no_copies(workspace, precision):
    first, last = (
        mw.Parameter(normal(32, 96, dtype=np.float32)),
        mw.Parameter(np.eye(32, dtype="f")),
    )

    def loss(x):
        mixed = Case(24, 24, 16, causal=True, fused=True).ours({"q": x @ first}, None)
        return (mixed @ last).square().sum()

    trainer = mw.Trainer(loss, mw.optim.SGD(), model={"a": first, "b": last}, precision=precision)
    text = _lowered(workspace, trainer, normal(2, 24, 32, dtype=np.float32))
    forward, backward = re.findall(r"exec\.attention.* : \((.*)\) -> (.*)", text)
    whole, one = f"tensor<2x24x96x{precision}>", f"tensor<2x24x32x{precision}>"
    assert forward == (whole, one)
    assert backward == (f"{whole}, {one}", whole)
    assert "x24x24x" not in text


def _staged(mesh, plan="", **pipeline):
    return {
        "mesh": mw.ProcessMesh(mesh),
        "plan": plan,
        "pipeline": mw.Pipeline("pp", 3, **pipeline),
    }


@pytest.mark.parametrize(
    "layout",
    [
        _staged("pp=2, tp=3", BY_HEADS, schedule="zb-h1") | {"recompute": "blocks.0"},
        full({"mesh": mw.ProcessMesh("dp=4"), "plan": BY_ROWS, "zero": mw.Zero("dp", 3)}),
        full(_staged("pp=2, dp=2", BY_ROWS, schedule="1f1b", loss="sum")),
        full({"mesh": mw.ProcessMesh("cp=2"), "plan": 'shard { match: "x" spec: "_, cp" }'}),
    ],
)
def test_layouts_with_uneven_and_empty_shards(layout):
    module, (batch,) = torch_gpt(), tokens(1, rows=3)
    trainer = mw.Trainer(gpt_like(module), mw.optim.SGD(lr=1), **layout)
    times = 3 if "pipeline" in layout and layout["pipeline"].loss == "sum" else 1
    loss = module.double()(*map(torch.tensor, batch)).item()
    assert trainer.eval_batch(*batch) == pytest.approx(times * loss, rel=1e-5)
    expected = {name: times * each for name, each in torch_gradients(module, batch).items()}
    assert distance(updates(trainer, batch), expected) < 1e-5


@pytest.mark.parametrize("spec", ["x", full("_, _, x"), full("_, _, _, x")])
def test_dropout_is_the_same_in_every_layout_and_absent_from_evaluation(spec):
    x = normal(3, 2, 20, 8, dtype=np.float32)
    weight, mesh = mw.Parameter(np.eye(8, dtype="f")), mw.ProcessMesh([0, 1], ["x"])

    def loss(x):
        y = mw.shard_tensor(x @ weight, mesh, spec)
        return functional.scaled_dot_product_attention(y, y, y, None, 0.3, True).square().sum()

    def expected(rate):
        own = torch.eye(8, dtype=torch.float64, requires_grad=True)
        y = (torch.tensor(x).double() @ own).transpose(1, 2)
        case = Case(20, 20, 8, causal=True, dropout=rate)
        total = case.theirs(dict.fromkeys("qkv", y), "#0").square().sum()
        return total.item(), {"w": torch.autograd.grad(total, own)[0].numpy()}

    trainer = mw.Trainer(loss, mw.optim.SGD(lr=1), model={"w": weight})
    assert trainer.eval_batch(x) == pytest.approx(expected(0)[0], rel=1e-5)
    assert distance(updates(trainer, (x,)), expected(0.3)[1]) < 1e-5


def _beyond_tiles(library, attend, x, bias):
    """A second derivative, a mask's gradient, and float64."""
    gradient = torch.autograd.grad if library is torch else mw.grad
    (slope,) = gradient(attend(x, x, x).square().sum(), [x], create_graph=True)
    return {
        "second": gradient(slope.square().sum(), [x])[0],
        "mask": gradient(attend(x, x, 2 * x, bias).square().sum(), [bias])[0],
        "wide": attend(x.double(), x.double(), x.double()),
    }


def test_what_tiles_cannot_do_is_left_to_the_definition():
    def attend(q, k, v, mask=0):
        return (q @ k.mT / 8**0.5 + mask).softmax(-1) @ v

    arrays = normal(2, 12, 8, dtype=np.float32), normal(12, 12, dtype=np.float32)
    given = (torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in arrays)
    expected = {
        name: each.detach().numpy() for name, each in _beyond_tiles(torch, attend, *given).items()
    }
    found = mw.run(
        lambda x, bias: _beyond_tiles(mw, functional.scaled_dot_product_attention, x, bias), *arrays
    )
    _assert_close(found, expected, 1e-5)
    np.testing.assert_allclose(found["wide"], expected["wide"], 1e-12, 1e-12)


def test_nans_reach_the_queries_that_they_concern(workspace):
    types = ", ".join(["tensor<20x8xf32>"] * 3 + ["tensor<20x20xf32>"])
    model = f"""func.func @main() {{
      %q = nn.input "q" : tensor<20x8xf32>
      %k = nn.input "k" : tensor<20x8xf32>
      %mask = nn.input "mask" : tensor<20x20xf32>
      %y = nn.attention %q, %k, %k, %mask scale 1.0 : {types} -> tensor<20x8xf32>
      nn.output "y" %y : tensor<20x8xf32>
      return
    }}"""
    q, k, mask = normal(20, 8, dtype="f"), normal(20, 8, seed=1, dtype="f"), np.zeros((20, 20), "f")
    mask[:, 8:] = mask[2] = -np.inf
    q[5, 0], mask[7, 19], mask[11, 0] = np.nan, np.nan, np.inf
    found = workspace.run_mlir(model, {"q": q, "k": k, "mask": mask})["y"]
    expected = torch.tensor(q @ k.T + mask).softmax(-1).numpy() @ k
    assert np.isnan(expected).all(1).sum() == 4
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.full
def test_no_kernel_for_tensor_cores_spills(gpu):
    cases = [
        Case(256, 256, features, causal=True, **more)
        for features in (64, 128)
        for more in ({"fused": True}, {"dropout": 0.1, "mask": "bias"})
    ]
    model, ptx = gpu.new_path("model", ".mlir"), gpu.new_path("kernels", ".ptx")
    function_of(cases, precision="bf16").save_mlir(model)
    gpu.compile(model, None, "--kernels", ptx)
    usage = ptxas.assemble(ptx, "sm_90")
    spills = [each.spilled_bytes for name, each in usage.items() if name.startswith("attention")]
    assert len(spills) >= 3 * len(cases)
    assert not any(spills)
    for processor in ("sm_80", "sm_100", "sm_120"):
        assert ptxas.assemble(ptx, processor).keys() == usage.keys()
