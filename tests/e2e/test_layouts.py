"""The layouts of large models, from a plan alone: the result is PyTorch's, and the collectives are
those that an expert would write."""

import re
from dataclasses import dataclass

import pytest

import models
import oracle
from cases import GPU_STEPS, LOSS, OPTIMIZERS

SGD = OPTIMIZERS["sgd"]


def rules(**specs):
    return "".join(
        f'shard {{ match: "{name.replace("__", ".")}" spec: "{spec}" }}\n'
        for name, spec in specs.items()
    )


@dataclass
class Layout:
    case: str
    plan: str
    # The kinds of collective that it takes; no other may occur.
    kinds: set[str]


SEQUENCE = 'shard { match: "layer_norm*" spec: "?, tp" }\n'
VOCABULARY = rules(tok__weight="tp, _")
FUSED = rules(
    qkv__weight="(3, 24:tp)",
    proj__weight="_, tp",
    gate_up__weight="(2, 20:tp)",
    down__weight="_, tp",
)
TOKENS_ON_CP = rules(x="dp, cp", y="dp, cp")
EXPERTS = rules(x="ep", y="ep", up="ep", down="ep")
MEGATRON = models.GPT_TENSOR_PARALLEL
LAYOUTS = {
    "column-row": Layout("gpt-small", 'mesh: "tp=2"' + MEGATRON, {"all_reduce"}),
    "sequence": Layout(
        "gpt-small",
        'mesh: "tp=2"' + MEGATRON + SEQUENCE,
        {"all_gather", "reduce_scatter", "all_reduce"},
    ),
    "vocabulary": Layout("gpt-uneven", 'mesh: "tp=4"' + VOCABULARY, {"all_reduce"}),
    "fused": Layout("fused", 'mesh: "tp=2"' + FUSED, {"all_reduce"}),
    "ring": Layout("gpt-small", 'mesh: "dp=1, cp=4"' + TOKENS_ON_CP, {"halo", "all_reduce"}),
    "ring-uneven": Layout(
        "gpt-uneven", 'mesh: "dp=2, cp=3"' + TOKENS_ON_CP, {"halo", "all_reduce"}
    ),
    # The mask is made from the keys' tokens, and used by the queries' ranks.
    "ring-masked": Layout(
        "masked", 'mesh: "dp=1, cp=4"' + TOKENS_ON_CP, {"halo", "all_reduce", "all_to_all"}
    ),
    "experts": Layout("experts", 'mesh: "ep=2"' + EXPERTS, {"all_to_all", "all_reduce"}),
    "experts-uneven": Layout("experts", 'mesh: "ep=3"' + EXPERTS, {"all_to_all", "all_reduce"}),
}


def collectives(workspace, case, plan):
    """The kind and the tensor's shape of each."""
    flags = ("--plan", workspace.write_plan(plan), "--explain", "*", "-o", workspace.new_path("p"))
    text = workspace.tool("dist-compile", case.onnx, *flags).partition("Collectives\n")[2]
    found = re.findall(r": (\w+)[^:\n]* of shape \[(.*?)\]", text)
    return [(kind, tuple(int(size) for size in re.findall(r"\d+", shape))) for kind, shape in found]


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout(workspace, exported, name):
    layout = LAYOUTS[name]
    case, plan = exported(layout.case), layout.plan + LOSS + SGD.plan()
    run = workspace.train(workspace.compile(case.onnx, plan), case.data, steps=3)
    oracle.assert_matches(run, case.reference(SGD, steps=3))
    assert {kind for kind, _ in collectives(workspace, case, plan)} == layout.kinds


@pytest.mark.parametrize("name", ["ring-masked", "experts", "fused", "vocabulary"])
def test_layout_on_the_gpu(gpu, exported, name):
    layout = LAYOUTS[name]
    case = exported(layout.case)
    program = gpu.compile(case.onnx, layout.plan + LOSS + SGD.plan())
    run = gpu.train(program, case.data, steps=GPU_STEPS)
    oracle.assert_matches(run, case.reference(SGD, steps=GPU_STEPS))


def test_nothing_with_the_vocabulary_in_it_moves(workspace, exported):
    case = exported("gpt-uneven")
    moved = collectives(workspace, case, LAYOUTS["vocabulary"].plan + LOSS + SGD.plan())
    assert moved
    assert not [shape for _, shape in moved if 101 in shape]


def test_all_of_megatron_at_once(workspace, exported):
    case = exported("gpt-uneven")
    plan = case.layout("dp=2, tp=2") + SEQUENCE + VOCABULARY + LOSS + SGD.plan()
    run = workspace.train(workspace.compile(case.onnx, plan), case.data, steps=3)
    oracle.assert_matches(run, case.reference(SGD, steps=3))
