"""Recomputation lowers the peak of memory, and changes no result."""

import numpy as np
import pytest

import oracle
from cases import GPU_STEPS, OPTIMIZERS, STEPS

BLOCKS = 'recompute: "blocks.*"\n'
GIB = 2**30


def peak(workspace, model, plan):
    return max(ranks["peak_bytes"] for ranks in workspace.report(model, plan)["rank_classes"])


@pytest.mark.parametrize(
    ("name", "mesh", "more"),
    [
        ("gpt-ragged", "pp=2, dp=2", 'pipeline { axis: "pp" micro_batches: 3 } zero { stage: 3 }'),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                ("gpt-uneven", "tp=2", ""),
                ("gpt-uneven", "dp=2, tp=2", "zero { stage: 3 }"),
                ("gpt-ragged", "pp=2", 'pipeline { axis: "pp" micro_batches: 4 schedule: "zb-v" }'),
            ]
        ),
    ],
)
def test_recomputed_blocks_match_pytorch(workspace, exported, reference, name, mesh, more):
    case = exported(name)
    program = workspace.compile(case.onnx, case.plan(mesh, OPTIMIZERS["sgd"]) + BLOCKS + more)
    oracle.assert_matches(workspace.train(program, case.data, steps=STEPS), reference(name, "sgd"))


def test_on_the_gpu(gpu, exported):
    case, optimizer = exported("gpt-ragged"), OPTIMIZERS["sgd"]
    program = gpu.compile(case.onnx, case.plan("", optimizer) + 'recompute: "Block"')
    run = gpu.train(program, case.data, steps=GPU_STEPS)
    oracle.assert_matches(run, case.reference(optimizer, GPU_STEPS))


ROWS, WIDTH, BLOCK_COUNT, DEPTH = 4096, 16, 6, 6
ACTIVATION = 4 * ROWS * WIDTH


def deep(workspace):
    """Blocks of layers with dropout, whose activations dwarf their weights."""
    weight, hidden = f"tensor<{WIDTH}x{WIDTH}xf32>", f"tensor<{ROWS}x{WIDTH}xf32>"
    lines = [f'%h0 = nn.input "x" : {hidden}']
    for n in range(BLOCK_COUNT * DEPTH):
        lines += [
            f'%w{n} = nn.parameter "blocks.{n // DEPTH}.{n % DEPTH}.weight" '
            f"init(#nn.draw<normal 0.0, 0.25>) : {weight}",
            f'%p{n} = nn.dot "bi,io->bo" %h{n}, %w{n} : {hidden}, {weight} -> {hidden}',
            f"%d{n} = nn.dropout %p{n} rate 0.1 : {hidden}",
            f"%h{n + 1} = nn.tanh %d{n} : {hidden}",
        ]
    lines += [
        f"%loss = nn.reduce sum %h{BLOCK_COUNT * DEPTH} over [0, 1] : {hidden} -> tensor<f32>",
        'nn.output "loss" %loss : tensor<f32>',
    ]
    return workspace.write(
        "deep", ".mlir", "func.func @main() {\n" + "\n".join(lines) + "\nreturn\n}"
    )


SGD = "optimizer { sgd { lr: 1e-5 } }\n"


def test_a_pattern_and_a_limit_save_memory_and_draw_the_same_masks(workspace):
    model = deep(workspace)
    data = {"x": np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)}
    plain = peak(workspace, model, SGD)
    assert plain > BLOCK_COUNT * DEPTH * ACTIVATION
    expected = workspace.train(workspace.compile(model, SGD), data, steps=2)

    # Each block's input and output, one block's layers, and a few cotangents.
    assert peak(workspace, model, SGD + BLOCKS) < (2 * BLOCK_COUNT + 1.25 * DEPTH + 5) * ACTIVATION
    limited = SGD + f"memory_gib: {0.7 * plain / GIB}"
    # No more is recomputed than need be.
    assert 0.5 * plain < peak(workspace, model, limited) <= 0.7 * plain
    for plan in (SGD + BLOCKS, limited):
        oracle.assert_identical(
            workspace.train(workspace.compile(model, plan), data, steps=2), expected
        )


@pytest.mark.full
def test_each_stage_recomputes_what_it_must(workspace):
    model = deep(workspace)
    plan = SGD + 'mesh: "pp=3" pipeline { axis: "pp" micro_batches: 4 }\n'
    peaks = [ranks["peak_bytes"] for ranks in workspace.report(model, plan)["rank_classes"]]
    limit = 0.75 * peaks[0]
    assert peaks[2] < limit
    limited = workspace.report(model, plan + f"memory_gib: {limit / GIB}")["rank_classes"]
    assert max(ranks["peak_bytes"] for ranks in limited) <= limit
    assert limited[2]["peak_bytes"] == peaks[2]


@pytest.mark.parametrize("share", [1.1, pytest.param(0.8, marks=pytest.mark.full)])
def test_the_automatic_schedule_fits_where_a_named_one_does(workspace, share):
    model = deep(workspace)
    plan = SGD + 'mesh: "pp=3" pipeline { axis: "pp" micro_batches: 8 schedule: "%s" }\n'
    limit = share * peak(workspace, model, plan % "1f1b")
    named, chosen = (
        workspace.report(model, plan % name + f"memory_gib: {limit / GIB}")
        for name in ("1f1b", "auto")
    )
    assert max(ranks["peak_bytes"] for ranks in chosen["rank_classes"]) <= limit
    assert chosen["bubble_rate"] <= named["bubble_rate"]


@pytest.mark.parametrize(
    ("more", "mentions"),
    [
        ('recompute: "layer.*"', ['"layer.*" matches no layer', "layers."]),
        ('recompute: "auto"', ["add memory_gib"]),
        ("memory_gib: 1e-6", ["rank 0 needs", "even with recomputation"]),
    ],
)
def test_bad_settings(workspace, exported, more, mentions):
    path = workspace.write_plan(more + "\n" + SGD)
    arguments = (exported("tiny").onnx, "--plan", path, "-o", "program")
    workspace.refused("dist-compile", *arguments, mentions=[f"{path.name}:1:", *mentions])
