"""The report's counts of a step's work, and what they must be for GPT-2 on a GPU."""

import functools
import json

import numpy as np
import pytest
import torch
import transformers

import hub_models
import models
import oracle
from cases import GPU_STEPS, LOSS, OPTIMIZERS
from ptxas import assemble

BF16 = 'precision: "bf16"\n'
TRAINING = LOSS + BF16 + OPTIMIZERS["adamw"].plan()
MOST_TRAFFIC = 1.3
SMALL = {"layers": 2, "width": 128, "heads": 2, "vocabulary": 1001, "length": 256}
REAL = {"layers": 12, "width": 768, "heads": 12, "vocabulary": 50257, "length": 1024}
BATCH = 8


def work_of(workspace, text, plan=None):
    report = workspace.report(workspace.write("model", ".mlir", text), plan)
    return report["rank_classes"][0]["work"]


CHAIN = """func.func @main() {
  %x = nn.input "x" : tensor<64x32xf32>
  %w = nn.input "w" : tensor<32x32xf32>
  %a = nn.tanh %x : tensor<64x32xf32>
  %b = nn.dot "mk,kn->mn" %a, %w : tensor<64x32xf32>, tensor<32x32xf32> -> tensor<64x32xf32>
  %c = nn.mul %b, %x : tensor<64x32xf32>
  %s = nn.reduce sum %c over [1] : tensor<64x32xf32> -> tensor<64xf32>
  nn.output "s" %s : tensor<64xf32>
  %t = nn.transpose %w [1, 0] : tensor<32x32xf32> -> tensor<32x32xf32>
  nn.output "t" %t : tensor<32x32xf32>
  return
}"""


@pytest.mark.parametrize("target", ["workspace", "gpu"])
def test_counts_are_those_of_the_method(request, target):
    work = work_of(request.getfixturevalue(target), CHAIN)
    matrix, sums, square = 64 * 32 * 4, 64 * 4, 32 * 32 * 4
    # x is read on both sides of the product, and the transpose is no needed work.
    assert work["least_bytes"] == 4 * matrix + sums
    assert work["boundary_bytes"] == 3 * matrix + sums
    assert work["kernel_bytes"] == 4 * matrix + sums + 2 * square
    assert work["traffic_ratio"] == pytest.approx(work["kernel_bytes"] / work["least_bytes"])
    assert work["library_calls"] == 1
    # On a GPU, the transpose shares a launch.
    assert work["kernel_launches"] == (2 if target == "gpu" else 3)
    assert [each["bytes"] for each in work["kernels"]] == [
        2 * matrix + sums,
        2 * matrix,
        2 * square,
    ]
    (moved,) = work["standalone"]
    assert (moved["kind"], moved["bytes"], moved["count"]) == ("transpose", 2 * square, 1)
    assert ".mlir:9:" in moved["location"]


def test_the_least_traffic_reads_only_what_is_looked_up(workspace):
    text = """func.func @main() {
      %table = nn.input "table" : tensor<1000x16xf32>
      %ids = nn.input "ids" : tensor<4xi64>
      %r = nn.gather %table[%ids] along 0 : tensor<1000x16xf32>, tensor<4xi64> -> tensor<4x16xf32>
      %y = nn.exp %r : tensor<4x16xf32>
      nn.output "y" %y : tensor<4x16xf32>
      return
    }"""
    work = work_of(workspace, text)
    assert work["least_bytes"] == 2 * 4 * 16 * 4
    # The kernel also reads the indices.
    assert work["kernel_bytes"] == work["least_bytes"] + 4 * 8


def test_a_chain_with_2_to_the_45_paths_is_counted(workspace):
    doublings = "".join(f"%v{n + 1} = nn.add %v{n}, %v{n} : tensor<4xf32>\n" for n in range(45))
    text = f"""func.func @main() {{
      %x = nn.input "x" : tensor<2xf32>
      %v0 = nn.pad %x from [1] by [1] : tensor<2xf32> -> tensor<4xf32>
      {doublings}
      nn.output "y" %v45 : tensor<4xf32>
      return
    }}"""
    assert work_of(workspace, text)["kernel_launches"] == 1


def test_a_transfer_with_nothing_beside_it_is_exposed(gpu):
    text = """func.func @main() {
      %x = nn.input "x" : tensor<64x32xf32>
      %s = nn.reduce sum %x over [0] : tensor<64x32xf32> -> tensor<32xf32>
      BESIDE
      %y = nn.tanh %s : tensor<32xf32>
      nn.output "y" %y : tensor<32xf32>
      return
    }"""
    beside = """%w = nn.input "w" : tensor<8x32xf32>
      %z = nn.dot "mk,nk->mn" %x, %w : tensor<64x32xf32>, tensor<8x32xf32> -> tensor<64x8xf32>
      nn.output "z" %z : tensor<64x8xf32>"""
    plan = 'mesh: "dp=2" shard { match: "x" spec: "dp" }'
    alone = work_of(gpu, text.replace("BESIDE", ""), plan)
    assert (alone["transfers"], alone["exposed_bytes"]) == (1, 32 * 4)
    assert [each["count"] for each in alone["exposed_transfers"]] == [1]
    assert work_of(gpu, text.replace("BESIDE", beside), plan)["exposed_transfers"] == []


def hub_gpt2(dropout, layers, width, heads, vocabulary, length):
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    config = transformers.GPT2Config(
        vocab_size=vocabulary,
        n_positions=length,
        n_embd=width,
        n_layer=layers,
        n_head=heads,
        use_cache=False,
        **rates,
    )
    model = transformers.GPT2LMHeadModel(config)
    return hub_models.WithLoss(model, ["input_ids", "labels"]).train(dropout > 0)


GPT2S = {
    "example": lambda **sizes: models.Gpt(**sizes).eval(),
    "hub": functools.partial(hub_gpt2, 0.0),
    "hub-dropout": functools.partial(hub_gpt2, 0.1),
}


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        pytest.param(
            name,
            sizes,
            id=f"{name}-{size}",
            marks=[] if (name, size) == ("hub", "small") else [pytest.mark.full],
        )
        for name in GPT2S
        for size, sizes in (("small", SMALL), ("124m", REAL))
    ],
)
def test_gpt2_does_little_more_than_it_must(gpu, name, sizes):
    tokens = {key: torch.zeros(BATCH, sizes["length"], dtype=torch.int64) for key in "xy"}
    model = models.export(GPT2S[name](**sizes), tokens, gpu.folder / "model.onnx")
    kernels, report = gpu.folder / "kernels.ptx", gpu.folder / "report.json"
    gpu.compile(model, TRAINING, "--kernels", kernels, "--report", report)
    work = json.loads(report.read_text())["rank_classes"][0]["work"]
    usage = assemble(kernels, "sm_90")
    print({key: value for key, value in work.items() if not isinstance(value, list)}, usage)
    assert work["standalone"] == []
    assert work["least_bytes"] <= work["kernel_bytes"] <= MOST_TRAFFIC * work["least_bytes"]
    # A block has 4 products, 2 gradients for each, and attention both ways. The head has 3.
    assert work["library_calls"] == 14 * sizes["layers"] + 3
    # Two norms and a GELU both ways, and the sums for biases. Dropout adds attention's mask.
    assert work["kernel_launches"] <= (10 if "dropout" in name else 8) * sizes["layers"] + 16
    for kernel, each in usage.items():
        assert each.spilled_bytes == 0, kernel
        if kernel.startswith(("kernel", "batch")):
            assert each.occupancy >= 0.25, kernel


@pytest.mark.parametrize("mesh", ["", pytest.param("dp=2", marks=pytest.mark.full)])
def test_what_is_tuned_for_16_bits_trains_as_pytorch_does(gpu, exported, mesh):
    """Padded classes, sums in bands, merged launches, and q, k and v as one product."""
    case, optimizer = exported("gpt-tall"), OPTIMIZERS["sgd"]
    run = gpu.train(
        gpu.compile(case.onnx, case.plan(mesh, optimizer) + BF16), case.data, steps=GPU_STEPS
    )
    reference = case.reference(optimizer, GPU_STEPS)
    np.testing.assert_allclose(run.losses, reference.losses, rtol=oracle.HALF_LOSS_TOLERANCE)
    for alias, value in run.parameters.items():
        name = reference.aliases[alias]
        if name not in reference.zero_gradient:
            first = reference.initial[name]
            update = reference.parameters[name] - first
            oracle.assert_close(value - first, update, name, oracle.HALF_UPDATE_TOLERANCE)
