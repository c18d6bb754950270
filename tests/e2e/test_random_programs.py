"""Any sharding of any tensor gives the one-device values and gradients.

A seed draws up to three independent programs, and layouts for them; a case is one program in one
layout. The run on one rank must match PyTorch, and every layout must match that run.
`MESHWRIGHT_SEEDS=200-300` runs the seeds from 200 to 299.
"""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import oracle
from generator.layouts import Unsharded
from random_program import sampled

LAYOUTS = 5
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


def run(workspace, program, text, expected):
    compiled = workspace.compile(workspace.write("model", ".mlir", text))
    outputs = workspace.run(compiled, program.inputs, steps=program.steps).outputs
    present = {name: value for name, value in expected.items() if f'"{name}"' in text}
    oracle.assert_outputs_match(outputs, present, program.element)
    return outputs


def check(workspace, program, layout, expected):
    """Returns the outputs. A failure shows the first part that fails alone, or else the whole."""
    whole, *parts = program.graph.texts(layout)
    try:
        return run(workspace, program, whole, expected)
    except AssertionError as error:
        report = f"{error}\n{whole}"
    for part in parts:
        try:
            run(workspace, program, part, expected)
        except AssertionError as error:
            report = f"{error}\n{part}"
            break
    data = workspace.write_tensors(program.inputs)
    pytest.fail(f"{report}\n// Run it with --data {data} --steps {program.steps}", pytrace=False)


@pytest.mark.parametrize("seed", seeds())
def test_every_layout_gives_the_unsharded_result(workspace, seed):
    program = sampled(seed)
    unsharded = check(workspace, program, Unsharded(), program.outputs)
    for number in range(LAYOUTS):
        check(workspace, program, program.layout(number), unsharded)


def without_annotations(text):
    text = re.sub(r"\{dist\.sharding = .*>\}|dist\.mesh = #\w+,?", "", text)
    return re.sub(r"dist\.(?:re)?shard (%\w+) : (\S+) to .*", r"nn.reshape \1 : \2 -> \2", text)


@pytest.mark.parametrize("path", REGRESSIONS, ids=lambda path: path.stem)
def test_a_layout_that_once_failed(workspace, path):
    text, random, inputs = path.read_text(), np.random.default_rng(0), {}
    for name, sizes, element in re.findall(r'nn.input "(\w+)".*tensor<([\dx]*)(\w+)>', text):
        shape = [int(size) for size in sizes.split("x")[:-1]]
        inputs[name] = (
            random.integers(2, size=shape) if element == "i64" else random.normal(size=shape)
        )
    expected = workspace.run_mlir(without_annotations(text), inputs)
    oracle.assert_outputs_match(workspace.run_mlir(text, inputs), expected, "f64")
