"""ONNX's multi-device annotations become shardings and stages."""

import json

import numpy as np
import onnx
import pytest
import torch

import oracle
from cases import OPTIMIZERS

SGD = OPTIMIZERS["sgd"]
GRAPH = """<ir_version: 11, opset_import: ["" : 20]> main (float[4, 6] x) => (float loss) {
    [first] a = MatMul (x, w1)
    [bend] b = Tanh (a)
    [second] c = MatMul (b, w2)
    [third] d = MatMul (c, w3)
    [square] e = Mul (d, d)
    [average] loss = ReduceMean <keepdims = 0> (e)
}"""
RANDOM = np.random.default_rng(0)
SHAPES = {"x": (4, 6), "w1": (6, 12), "w2": (12, 6), "w3": (6, 8)}
VALUES = {name: RANDOM.normal(size=shape).astype(np.float32) / 2 for name, shape in SHAPES.items()}


def annotated(workspace, devices, specs=(), stages=None, configuration="main"):
    """A spec is a node, its tensor, the holders of each shard, and cuts as (axis, shards, size)."""
    model = onnx.parser.parse_model(GRAPH)
    for name in ("w1", "w2", "w3"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(VALUES[name], name))
    model.configuration.add(name="main", num_devices=devices)
    uses = {
        node.name: node.device_configurations.add(configuration_id=configuration)
        for node in model.graph.node
    }
    for name, stage in (stages or {}).items():
        uses[name].pipeline_stage = stage
    for name, tensor, holders, *cuts in specs:
        spec = uses[name].sharding_spec.add(tensor_name=tensor)
        for number, group in enumerate(holders, 1):
            spec.device.append(-number if isinstance(group, list) else group)
            if isinstance(group, list):
                spec.index_to_device_group_map.add(key=-number, value=group)
        for axis, shards, *size in cuts:
            if not spec.sharded_dim or spec.sharded_dim[-1].axis != axis:
                spec.sharded_dim.add(axis=axis)
            spec.sharded_dim[-1].simple_sharding.add(num_shards=shards, dim_value=sum(size) or None)
    path = workspace.new_path("annotated", ".onnx")
    onnx.save(model, path)
    return path


def layout_after_training(workspace, path, plan=""):
    """Checks a step against PyTorch, and returns each rank's weights with their local shapes."""
    report = workspace.new_path("report", ".json")
    program = workspace.compile(path, plan + SGD.plan(), "--report", report)
    run = workspace.train(program, {"x": VALUES["x"]}, steps=1)
    x, w1, w2, w3 = (torch.tensor(x, requires_grad=True) for x in VALUES.values())
    ((x @ w1).tanh() @ w2 @ w3).square().mean().backward()
    for name, weight in {"w1": w1, "w2": w2, "w3": w3}.items():
        oracle.assert_close(
            run.parameters[name] - VALUES[name], -SGD.lr * weight.grad.numpy(), name
        )
    return {
        rank: {each["name"]: each["local_shape"] for each in ranks["parameters"]}
        for ranks in json.loads(report.read_text())["rank_classes"]
        for rank in ranks["ranks"]
    }


GRID = [
    ("first", "x", [[0, 1], [2, 3]], (0, 2)),
    ("first", "w1", [[0, 2], [1, 3]], (-1, 2)),
    ("bend", "b", [0, 1, 2, 3], (0, 2), (1, 2)),
    ("third", "w3", [0, 2, 1, 3], (1, 4)),
]


@pytest.mark.parametrize("plan", ["", 'mesh: "dp=2, tp=2"'])
def test_shards_on_a_grid(workspace, plan):
    layout = layout_after_training(workspace, annotated(workspace, 4, GRID), plan)
    assert layout == {rank: {"w1": [6, 6], "w2": [6, 6], "w3": [6, 2]} for rank in range(4)}


def test_devices_in_another_order_and_a_merged_axis(workspace):
    specs = [("first", "w1", [2, 0, 1], (1, 1, 2), (1, 3, 6)), ("third", "w3", [2, 0, 1], (1, 3))]
    path = annotated(workspace, 3, specs)
    layout = layout_after_training(workspace, path)
    assert [layout[rank]["w3"] for rank in range(3)] == [[6, 3], [6, 2], [6, 3]]
    assert "[_, (2, 6:d0)]" in workspace.tool("dist-import", path, "-o", "/dev/stdout")


def test_stages_with_shards_on_the_gpu(gpu):
    specs = [("first", "w1", [0, 1], (1, 2)), ("third", "w3", [2, 3], (1, 2))]
    path = annotated(gpu, 4, specs, {"first": 0, "second": 0, "third": 1})
    layout = layout_after_training(gpu, path, "pipeline { micro_batches: 2 }")
    assert [layout[rank] for rank in (1, 2)] == [{"w1": [6, 6], "w2": [6, 6]}, {"w3": [6, 4]}]


@pytest.mark.parametrize(
    ("specs", "stages", "plan"),
    [
        ([], {"first": 3, "second": 7}, ""),
        ([], {"first": 0, "second": 1}, 'mesh: "stage=2" pipeline { axis: "stage" }'),
        ([("first", "w1", [0]), ("second", "w2", [1])], None, ""),
    ],
)
def test_stages_by_label_or_by_device(workspace, specs, stages, plan):
    layout = layout_after_training(workspace, annotated(workspace, 2, specs, stages), plan)
    assert [set(layout[rank]) for rank in (0, 1)] == [{"w1"}, {"w2", "w3"}]


def test_a_plan_may_use_the_stages_ranks_otherwise(workspace):
    path = annotated(workspace, 2, stages={"first": 0, "second": 1})
    layout = layout_after_training(workspace, path, 'mesh: "dp=2" shard { match: "x" spec: "dp" }')
    assert set(layout[1]) == {"w1", "w2", "w3"}


def test_the_reports_plan_gives_the_same_layout(workspace):
    specs = [("first", "w1", [3, 1], (1, 2)), ("third", "w3", [0, 2], (1, 2))]
    path = annotated(workspace, 4, specs, {"first": 0, "third": 1})
    report = workspace.report(path, SGD.plan())
    assert workspace.report(path, report["plan"])["rank_classes"] == report["rank_classes"]
    assert set(layout_after_training(workspace, path)[3]) == {"w1", "w2"}


def test_what_the_plans_mesh_cannot_express_is_ignored_aloud(workspace):
    path = annotated(workspace, 4, GRID)
    plan = 'mesh: "dp=3" shard { match: "x" spec: "dp" }'
    flags = ("--plan", workspace.write_plan(plan), "-o", "program")
    assert "'x', 'w1', 'b', 'w3'" in workspace.warnings("dist-compile", path, *flags)
    assert layout_after_training(workspace, path, plan)[2]["w1"] == [6, 12]


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        ({"specs": [("first", "w1", [0, 2], (1, 2))]}, "device 2"),
        ({"specs": [("first", "w1", [0, 1], (1, 3))]}, "3 shards"),
        ({"specs": [("first", "w1", [0, 1], (1, 0))]}, "0 shards"),
        ({"specs": [("first", "w1", [0, 1], (2, 2))]}, "axis 2"),
        ({"specs": [("first", "w2", [0, 1], (1, 2))]}, "no input or output"),
        ({"specs": [("first", "w1", [0, 1], (1, 1, 5), (1, 2, 2))]}, "[6, 12]"),
        ({"configuration": "other"}, "'other'"),
    ],
)
def test_faulty_annotations(workspace, options, mention):
    path = annotated(workspace, 2, **options)
    workspace.refused("dist-import", path, "-o", "out.mlir", mentions=["node 'first'", mention])
