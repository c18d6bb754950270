"""Every layout trains as PyTorch does on one device."""

import pytest

import oracle
from cases import OPTIMIZERS, STEPS, combination

MESHES = ["", "dp=2", "tp=2", "dp=2, tp=2"]
# The others of each size and optimizer run under --full.
QUICK_GPT = {
    "gpt-even": ("sgd", "adamw"),
    "gpt-uneven": ("momentum", "cosine"),
    "gpt-sparse": ("sgd",),
}


def combinations(name, meshes, optimizers, quick=()):
    return [
        combination(name, mesh, optimizer, optimizer in quick)
        for optimizer in optimizers
        for mesh in meshes
    ]


@pytest.mark.parametrize(
    ("name", "mesh", "optimizer"),
    [
        *(p for name in QUICK_GPT for p in combinations(name, MESHES, OPTIMIZERS, QUICK_GPT[name])),
        *combinations("wide", ["dp=2", "tp=2"], OPTIMIZERS, quick=("sgd", "adamw")),
        *combinations("tiny", ["dp=2"], OPTIMIZERS, quick=("sgd", "adamw")),
        # More ranks than most test machines have cores.
        *combinations("gpt-even", ["dp=4, tp=2"], ["adamw"], quick=("adamw",)),
        *combinations("gpt-uneven", ["dp=2, tp=4", "tp=3"], ["sgd", "adamw"]),
        *combinations("gpt-real", MESHES, ["sgd", "adamw"]),
        *combinations("wide-real", ["dp=2", "tp=2"], ["sgd", "adamw"]),
    ],
)
def test_matches_pytorch(workspace, exported, reference, name, mesh, optimizer):
    case = exported(name)
    program = workspace.compile(case.onnx, case.plan(mesh, OPTIMIZERS[optimizer]))
    run = workspace.train(program, case.data, steps=STEPS)
    oracle.assert_matches(run, reference(name, optimizer))


def test_results_repeat_bit_for_bit(workspace, exported):
    case = exported("gpt-uneven")
    plan = case.plan("dp=2, tp=2", OPTIMIZERS["adamw"])
    first, second = (workspace.compile(case.onnx, plan) for _ in range(2))
    runs = [workspace.train(program, case.data, steps=STEPS) for program in (first, first, second)]
    oracle.assert_identical(runs[0], runs[1])
    oracle.assert_identical(runs[0], runs[2])
