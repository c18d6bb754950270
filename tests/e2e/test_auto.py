"""`auto`: the plan that it finds, what it keeps, and what it says."""

import re

import numpy as np
import pytest

import oracle
from auto_support import GIB, TRAIN, auto, mlp, peak_bytes, search
from cases import LOSS, OPTIMIZERS, STEPS

SGD = OPTIMIZERS["sgd"]
# Arithmetic is so slow here that even the smallest models are worth splitting.
SLOW_CHIPS = """
device { memory_gib: 1  memory_gb_per_s: 0.1  f32_tflops: 0.0001 }
devices_per_node: 2
within_node { gb_per_s: 10  latency_us: 1 }
between_nodes { gb_per_s: 1  latency_us: 5 }
"""


def slow(workspace):
    return f'cluster: "{workspace.write("cluster", ".txtpb", SLOW_CHIPS)}"\n'


def specs(report):
    return {each["name"]: each["spec"] for each in report["rank_classes"][0]["parameters"]}


def check_training(workspace, case, plan, steps=STEPS):
    found = search(workspace, case.onnx, plan + LOSS + SGD.plan())
    run = workspace.train(found.program, case.data, steps=steps)
    oracle.assert_matches(run, case.reference(SGD, steps))
    again = workspace.compile(case.onnx, found.report["plan"])
    assert again.read_bytes() == found.program.read_bytes()
    return found.report


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("gpt-uneven", 6),
        *(
            pytest.param(name, ranks, marks=pytest.mark.full)
            for name in ("gpt-even", "gpt-sparse", "wide", "fused", "experts", "tiny", "cnn")
            for ranks in (2, 3, 8)
        ),
    ],
)
def test_the_plan_matches_pytorch_and_compiles_to_the_same_bytes(workspace, exported, name, ranks):
    report = check_training(workspace, exported(name), auto(ranks, 3) + slow(workspace))
    assert sum(len(each["ranks"]) for each in report["rank_classes"]) == ranks
    assert any(each["sent_bytes"] for each in report["rank_classes"])


def test_on_gpus(gpu, exported):
    report = check_training(gpu, exported("wide"), auto(3, 3) + slow(gpu), steps=3)
    assert any(each["sent_bytes"] for each in report["rank_classes"])


def test_wide_weights_are_split_and_a_long_batch_is(workspace):
    wide = search(workspace, mlp(workspace, 32, [256, 102400, 256, 10]), auto(2, 4) + TRAIN).report
    assert specs(wide)["layers.0.weight"] == "tp, _"
    assert specs(wide)["layers.1.weight"] == "_, tp"
    tall = search(workspace, mlp(workspace, 8192, [8, 128, 128, 1]), auto(2, 4) + TRAIN).report
    assert set(specs(tall).values()) == {"_, _"}
    assert 'shard { match: "x" spec: "dp" }' in tall["plan"]


def test_the_runners_up_are_shown_with_reasons(workspace):
    model = mlp(workspace, 32, [256, 4096, 256])
    found = search(workspace, model, auto(2, 6) + TRAIN)
    winner, *losers = found.report["search"]["finalists"]
    assert found.report["search"]["candidates"] > len(losers) > 1
    assert winner["predicted_step_ms"] == pytest.approx(found.report["predicted_step_ms"])
    assert "predictions" in found.output
    assert found.output.endswith(winner["plan"])
    last = losers[-1]
    assert re.fullmatch(r"is [\d.]+% slower: .* ms more (computing|waiting).*", last["verdict"])
    assert last["summary"] in found.output
    assert last["verdict"] in found.output
    by_hand = workspace.report(model, last["plan"])
    assert by_hand["predicted_step_ms"] == pytest.approx(last["predicted_step_ms"])
    assert peak_bytes(by_hand) == last["peak_bytes"]
    # What is printed is a plan too.
    assert workspace.compile(model, found.output).read_bytes() == found.program.read_bytes()


@pytest.mark.parametrize(
    ("fixed", "kept"),
    [
        ('mesh: "a=2, b=2"', ['mesh: "a=2, b=2"']),
        ('shard { match: "*.1.weight" spec: "_, mine" }', ["mine=", '"_, mine"']),
        ('pipeline { axis: "s" schedule: "fthenb" segment: "0,1" }', ["s=2", "fthenb", '"0,1,4"']),
        ('pipeline { loss: "mean" }', ["micro_batches: 1 ", 'loss: "mean"']),
        ('zero { stage: 2 } recompute: "layers.1"', ["stage: 2", 'recompute: "layers.1"\n']),
    ],
)
def test_what_the_user_fixed_is_kept(workspace, fixed, kept):
    model = mlp(workspace, 16, [32] * 5)
    report = search(workspace, model, auto(4, 3) + TRAIN + slow(workspace) + fixed).report
    assert sum(len(each["ranks"]) for each in report["rank_classes"]) == 4
    assert "precision" not in report["plan"]
    for text in kept:
        assert text in report["plan"]
    if "mine" in fixed:
        assert specs(report)["layers.1.weight"] == "_, mine"


def test_annotations_in_the_model_are_kept(workspace):
    text = mlp(workspace, 16, [32, 64, 32]).read_text()
    mark = "{dist.sharding = #dist.sharding<#dist.mesh<u=2, v=2>, [_, v]>}"
    model = workspace.write("marked", ".mlir", text.replace(">) :", f">) {mark} :", 1))
    report = search(workspace, model, "auto { finalists: 3 }" + TRAIN + slow(workspace)).report
    assert specs(report)["layers.0.weight"] == "_, v"
    assert 'mesh: "u=2, v=2"' in report["plan"]


def test_a_model_with_nothing_to_split(workspace):
    text = """func.func @main() {
      %x = nn.input "x" : tensor<f32>
      %y = nn.tanh %x : tensor<f32>
      nn.output "y" %y : tensor<f32>
      return
    }"""
    model, plan = workspace.write("scalar", ".mlir", text), workspace.write_plan(auto(3))
    assert not workspace.warnings("dist-compile", model, "--plan", plan, "-o", "program")
    outputs = workspace.run(workspace.folder / "program", {"x": np.float32(0.5)}).outputs
    assert outputs["y"] == pytest.approx(np.tanh(0.5))


def test_forward_only(workspace, exported):
    case = exported("predictor")
    found = search(workspace, case.onnx, auto(3, 3) + slow(workspace))
    expected = oracle.forward(case.module, case.batches[0])
    outputs = workspace.run(found.program, case.data).outputs
    oracle.assert_close(outputs["prediction"], expected, "the prediction")


def test_the_least_memory_in_the_error_is_enough(workspace):
    model, plan = mlp(workspace, 256, [64, 512, 512, 512, 64]), auto(2, 8) + TRAIN
    free = peak_bytes(search(workspace, model, plan).report)
    message = workspace.refused(
        *("dist-compile", model, "-o", "program"),
        *("--plan", workspace.write_plan(plan + "memory_gib: 0.001")),
        mentions=["txtpb:3:1", "fits in 0.001 GiB", "weights take", "the optimizer's state"],
    )
    least = float(re.search(r"memory_gib: ([\d.e-]+),", message)[1])
    # No less than a rank's half of the weights and their two moments.
    assert 3 * 4 * (2 * 64 + 2 * 512) * 512 / 2 < least * GIB < free
    assert peak_bytes(search(workspace, model, plan + f"memory_gib: {least}").report) <= least * GIB


@pytest.mark.parametrize(
    ("plan", "mentions"),
    [
        ("auto {}", ["auto { ranks: 8 }"]),
        ("auto { ranks: 0 }", ["is 0", "from 1"]),
        ("auto { ranks: 2 finalists: 0 }", ["at least 1"]),
        ('auto { ranks: 3 } mesh: "dp=2"', ["3 ranks", '"dp=2" has 2']),
        ('auto { ranks: 2 } shard { match: "z" spec: "dp" }', ['"z" matches no']),
        ("auto { ranks: 2 } pipeline { micro_batches: 9 }", ["no plan", "9 micro-batches"]),
    ],
)
def test_faulty_requests(workspace, plan, mentions):
    model, path = mlp(workspace, 4, [3, 3]), workspace.write_plan(plan)
    workspace.refused("dist-compile", model, "--plan", path, "-o", "p", mentions=[path, *mentions])
