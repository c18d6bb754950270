"""Any sharding of any tensor gives the one-device values and gradients.

A seed draws up to three independent programs, and layouts for them; a case is one program in one
layout. The run on one rank must match PyTorch, and every layout must match that run.
`MESHWRIGHT_SEEDS=200-300` runs the seeds from 200 to 299.
"""

import os
import random
import re
from pathlib import Path

import numpy as np
import pytest

import oracle
from generator.layouts import StagedLayout, Unsharded
from random_program import sampled, staged

LAYOUTS = 5
SCHEDULES = ["fthenb", "1f1b", "zb-h1", "zb-h2", "auto"]
# Among them are one that trains and one in float32.
QUICK_SEEDS = (1, 2, 4, 5, 6)
# 5,200 cases.
FULL_SEEDS = 400
REGRESSIONS = sorted(Path(__file__).with_name("regressions").glob("*.mlir"))


def seeds():
    if chosen := os.environ.get("MESHWRIGHT_SEEDS"):
        return range(*map(int, chosen.split("-")))
    return [
        pytest.param(seed, marks=() if seed in QUICK_SEEDS else pytest.mark.full)
        for seed in range(FULL_SEEDS)
    ]


def run(workspace, program, text, expected, plan):
    compiled = workspace.compile(workspace.write("model", ".mlir", text), plan)
    outputs = workspace.run(compiled, program.inputs, steps=program.steps).outputs
    present = {name: value for name, value in expected.items() if f'"{name}"' in text}
    oracle.assert_outputs_match(outputs, present, program.element)
    return outputs


def check(workspace, program, layout, expected, plan=None):
    """Returns the outputs. A failure shows the first part that fails alone, or else the whole."""
    whole, *parts = program.graph.texts(layout)
    try:
        return run(workspace, program, whole, expected, plan)
    except AssertionError as error:
        report = f"{error}\n{whole}"
    for part in parts:
        try:
            run(workspace, program, part, expected, plan)
        except AssertionError as error:
            report = f"{error}\n{part}"
            break
    data = workspace.write_tensors(program.inputs)
    report += f"\n// Compile it with the plan {plan}" if plan else ""
    pytest.fail(f"{report}\n// Run it with --data {data} --steps {program.steps}", pytrace=False)


@pytest.mark.parametrize("seed", seeds())
def test_every_layout_gives_the_unsharded_result(workspace, seed):
    program = sampled(seed)
    unsharded = check(workspace, program, Unsharded(), program.outputs)
    for number in range(LAYOUTS):
        check(workspace, program, program.layout(number), unsharded)


@pytest.mark.parametrize("seed", seeds())
def test_micro_batches_give_the_whole_batchs_result(workspace, seed):
    """Layouts with several meshes have stages too."""
    program, draw = sampled(seed), random.Random(seed)
    rows = max(len(array) for array in program.inputs.values() if array.ndim > 0)
    count, schedule = draw.randint(min(2, rows), min(5, rows)), draw.choice(SCHEDULES)
    plan = f'pipeline {{ micro_batches: {count} schedule: "{schedule}" virtual_stages: 1 }}'
    check(workspace, program, program.layout(LAYOUTS), program.outputs, plan)


@pytest.mark.parametrize("seed", seeds())
def test_stages_along_an_axis_give_the_unsharded_result(workspace, seed):
    program, draw = staged(seed), random.Random(seed)
    rows = max((len(array) for array in program.inputs.values() if array.ndim > 0), default=1)
    schedule = draw.choice([*SCHEDULES, "vpp", "zb-v"])
    stages = 2 if schedule in ("vpp", "zb-v") else draw.choice([2, 2, 3, 4])
    plan = (
        f'pipeline {{ axis: "pp" micro_batches: {draw.randint(1, min(5, rows))} '
        f'schedule: "{schedule}" segment: "{draw.choice(["balanced", "uniform"])}" }}'
    )
    try:
        check(workspace, program, StagedLayout(seed, stages), program.outputs, plan)
    except pytest.fail.Exception as failure:
        if "chunks, but the model has" not in str(failure):
            raise
        pytest.skip("the program has fewer ops than the pipeline has chunks")


def in_layers(text, draw):
    """Deals the ops out to a few layers, in runs."""
    lines, layer = [], 0
    for line in text.splitlines():
        layer += draw.random() < 0.1
        place = f' loc(fused<{{scopes = ["part.{layer}"], classes = ["Part"]}}>["program"])'
        lines.append(line + place if re.match(r"\s*%\w+ = ", line) else line)
    return "\n".join(lines)


@pytest.mark.parametrize("seed", seeds())
def test_partitioned_state_and_recomputation_give_the_unsharded_result(workspace, seed):
    program, draw = staged(2 * seed), random.Random(seed)
    rows = max((len(array) for array in program.inputs.values() if array.ndim > 0), default=1)
    stages = 'axis: "pp"' if draw.random() < 0.4 else ""
    layout = StagedLayout(seed, 2) if stages else program.layout(0)
    axes = layout.meshes[0].axes
    axis = draw.choice([*axes, "*".join(axes)])
    fields = [
        f'axis: "{axis}" stage: {draw.choice([1, 2, 2, 3, 3])} prefetch: {draw.randint(0, 2)}',
        f'partition: "{draw.choice(["even", "by-size", "in-order", "buckets", "padded"])}"',
        draw.choice(["", "bucket_mib: 1", "keep_whole: 8"]),
        "group_size: 2" if axes.get(axis) == 4 else "",
    ]
    plan = (
        f'zero {{ {" ".join(fields)} }} recompute: "part.*" '
        f"pipeline {{ micro_batches: {draw.randint(1, min(3, rows))} "
        f'schedule: "{draw.choice(SCHEDULES)}" {stages} }}'
    )
    text = in_layers(program.graph.texts(layout)[0], draw)
    run(workspace, program, text, program.outputs, plan)


@pytest.mark.parametrize("seed", seeds())
def test_any_way_to_update_gives_the_unsharded_result(workspace, seed):
    """Under these rates small weights are updated in parts, or from gathered factors."""
    program, draw = staged(2 * seed), random.Random(seed)
    rates = draw.choice(["memory = 1.0e3", "link = 1.0e3", "memory = 1.0e3, link = 1.0e3"])
    opening = "module attributes {"
    text = program.graph.texts(program.layout(0))[0]
    assert opening in text
    text = text.replace(opening, f"{opening}nn.update_rates = {{latency = 0.0, {rates}}}, ", 1)
    run(workspace, program, text, program.outputs, None)


def without_annotations(text):
    text = re.sub(r"\{dist\.sharding = .*>\}|dist\.mesh = #\w+,?", "", text)
    return re.sub(r"dist\.(?:re)?shard (%\w+) : (\S+) to .*", r"nn.reshape \1 : \2 -> \2", text)


@pytest.mark.parametrize("path", REGRESSIONS, ids=lambda path: path.stem)
def test_a_layout_that_once_failed(workspace, path):
    text, draw, inputs = path.read_text(), np.random.default_rng(0), {}
    for name, sizes, element in re.findall(r'nn.input "(\w+)".*tensor<([\dx]*)(\w+)>', text):
        shape = [int(size) for size in sizes.split("x")[:-1]]
        inputs[name] = draw.integers(2, size=shape) if element == "i64" else draw.normal(size=shape)
    expected = workspace.run_mlir(without_annotations(text), inputs)
    oracle.assert_outputs_match(workspace.run_mlir(text, inputs), expected, "f64")
