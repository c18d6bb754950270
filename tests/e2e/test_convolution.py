"""Convolutions and pools give PyTorch's values and derivatives, in every layout."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

import oracle
from cases import GPU_STEPS, LOSS, OPTIMIZERS, STEPS
from window_programs import CONVOLUTIONS, POOLS, ROLES, Problem, WindowProgram

full = pytest.mark.full


def check(workspace, program):
    oracle.assert_program_matches(workspace.run_mlir(program.text, program.inputs), program)


def seeds(quick, total):
    return [*range(quick), *(pytest.param(seed, marks=full) for seed in range(quick, total))]


def element_of(seed):
    return "f64" if seed % 3 == 1 else "f32"


@pytest.mark.parametrize("seed", seeds(2, 60))
def test_drawn_problems(workspace, seed):
    check(workspace, WindowProgram.drawn(seed, element_of(seed)))


@pytest.mark.parametrize("seed", seeds(2, 30))
def test_drawn_problems_on_the_gpu(gpu, seed):
    check(gpu, WindowProgram.drawn(seed, element_of(seed)))


@full
@pytest.mark.parametrize("seed", range(60))
def test_drawn_layouts(workspace, seed):
    mesh = ("a=2", "a=3", "a=2, b=2", "a=5")[seed % 4]
    check(workspace, WindowProgram.drawn(seed, element_of(seed), mesh=mesh))


PLAIN = Problem(
    "conv", [9, 7], [5, 7], [3, 3], [2, 1], [1, 1], [1, 1], batch=3, inputs=5, outputs=4
)
GROUPED = replace(PLAIN, groups=3, inputs=2)
# Over 4 ranks the rows are 2, 2, 1 and 0, and a window reaches over 7.
FAR = replace(
    PLAIN,
    wide=[5, 7],
    narrow=[5, 7],
    window=[4, 3],
    strides=[1, 1],
    dilations=[2, 1],
    padding=[3, 1],
)

# A mesh, a problem, and the specs of x, w and y.
SPLITS = {
    "batch": ("a=2", PLAIN, "a, _, _, _", "", "a, _, _, _"),
    "inputs": ("a=2", PLAIN, "_, a, _, _", "_, a, _, _", ""),
    "outputs": ("a=3", PLAIN, "", "a, _, _, _", "_, a, _, _"),
    "groups": ("a=3", GROUPED, "_, a, _, _", "a, _, _, _", "_, a, _, _"),
    "cut_groups": ("a=4", GROUPED, "_, a, _, _", "a, _, _, _", "_, a, _, _"),
    "rows": ("a=2", PLAIN, "_, _, a, _", "", "_, _, a, _"),
    "tiles": ("a=2, b=2", PLAIN, "_, _, a, b", "", "_, _, a, b"),
    "far_halos": ("a=4", FAR, "_, _, a, _", "", "_, _, a, _"),
}
QUICK_SPLITS = {"groups": ["conv"], "tiles": ["conv"], "far_halos": ["conv", "window_pick"]}


def split_program(name, ops, element):
    mesh, problem, *specs = SPLITS[name]
    by_role = dict(zip("xwy", specs, strict=True))
    problems = [replace(problem, op=op, specs=tuple(by_role[r] for r in ROLES[op])) for op in ops]
    return WindowProgram(problems, element, mesh)


@pytest.mark.parametrize("name", QUICK_SPLITS)
def test_splits(workspace, name):
    check(workspace, split_program(name, QUICK_SPLITS[name], "f32"))


def test_a_split_on_the_gpu(gpu):
    check(gpu, split_program("rows", ["conv", "window_pick"], "f32"))


@full
@pytest.mark.parametrize("element", ["f32", "f64"])
@pytest.mark.parametrize("name", SPLITS)
@pytest.mark.parametrize("target", ["workspace", "gpu"])
def test_splits_of_every_op(request, target, name, element):
    check(request.getfixturevalue(target), split_program(name, CONVOLUTIONS + POOLS, element))


@pytest.mark.parametrize("target", ["workspace", "gpu"])
def test_ties_and_nan_in_a_max_pool_go_as_in_pytorch(request, target):
    values = torch.tensor([-np.inf, -np.inf, -1, 0, 2, 2, 2, np.nan])
    x = values[torch.randint(8, (3, 9, 11), generator=torch.Generator().manual_seed(0))]
    x[0, :4] = -np.inf
    lines, expected = [], {}
    # The larger window is a loop, and the smaller is unrolled.
    for size in (2, 5):
        leaf = x.clone().requires_grad_()
        y = functional.max_pool2d(leaf, size, 2, size // 2)
        expected |= {f"y{size}": y, f"dx{size}": torch.autograd.grad(y.sum(), leaf)[0]}
        windows = f"window {[size] * 2} strides [2, 2] dilations [1, 1] padding {[size // 2] * 2}"
        lines.append(f"""
          %taps{size} = nn.window_argmax %x {windows} : !x -> !taps
          %y{size} = nn.window_pick %x at %taps{size} {windows} : !x, !taps -> !y
          %dx{size} = nn.grad %y{size} : !y wrt %x : !x
          nn.output "y{size}" %y{size} : !y
          nn.output "dx{size}" %dx{size} : !x""")
    text = f"""!x = tensor<3x9x11xf32>
        !y = tensor<3x5x6xf32>
        !taps = tensor<3x5x6xi32>
        func.func @main() {{
          %x = nn.input "x" : !x{"".join(lines)}
          return
        }}"""
    outputs = request.getfixturevalue(target).run_mlir(text, {"x": x.numpy()})
    for name, wanted in expected.items():
        np.testing.assert_array_equal(outputs[name], wanted.detach().numpy(), err_msg=name)


CNN_LAYOUTS = {
    "one_rank": "",
    "batch": 'mesh: "a=2" shard { match: "[xy]" spec: "a" }',
    "channels": """mesh: "a=2"
        shard { match: "first.weight" spec: "a" }
        shard { match: "second.weight" spec: "_, a" }""",
    "space": 'mesh: "a=2, b=2" shard { match: "x" spec: "_, _, a, b" }',
}


@pytest.mark.parametrize("layout", CNN_LAYOUTS)
def test_a_cnn_trains_as_in_pytorch(workspace, exported, reference, layout):
    case = exported("cnn")
    plan = f"{CNN_LAYOUTS[layout]}\n{LOSS}{OPTIMIZERS['sgd'].plan()}"
    program = workspace.compile(case.onnx, plan)
    run = workspace.train(program, case.data, "--threads", 2, steps=STEPS)
    oracle.assert_matches(run, reference("cnn", "sgd"))
    oracle.assert_identical(run, workspace.train(program, case.data, "--threads", 2, steps=STEPS))


@pytest.mark.parametrize(
    "layout", [pytest.param(name, marks=[] if name == "batch" else full) for name in CNN_LAYOUTS]
)
def test_a_cnn_trains_on_the_gpu(gpu, exported, layout):
    case, sgd = exported("cnn"), OPTIMIZERS["sgd"]
    program = gpu.compile(case.onnx, f"{CNN_LAYOUTS[layout]}\n{LOSS}{sgd.plan()}")
    run = gpu.train(program, case.data, steps=GPU_STEPS)
    oracle.assert_matches(run, case.reference(sgd, GPU_STEPS))


def large(op, wide, window, stride, dilation, *channels):
    """With the usual padding, in a batch of 4."""
    padding = dilation * (window - 1) // 2
    narrow = [(size + 2 * padding - dilation * (window - 1) - 1) // stride + 1 for size in wide]
    settings = ([number] * len(wide) for number in (window, stride, dilation, padding))
    return Problem(op, wide, narrow, *settings, 4, *channels)


@full
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "problem",
    [
        pytest.param(large("conv", [130, 128], 3, 1, 1, 1, 16, 24), id="slices_of_the_batch"),
        pytest.param(large("conv", [100, 99], 11, 4, 1, 1, 3, 64), id="channels_last"),
        pytest.param(large("conv", [18, 20, 22], 3, 2, 2, 2, 3, 5), id="unfolded"),
        pytest.param(large("conv", [90, 100], 5, 2, 2, 1, 17, 3), id="unfolded_in_tiles"),
        *(
            pytest.param(large(op, [37, 70], window, stride, 1, 1, 2), id=f"{op}-{window}-{stride}")
            for op in ("window_sum", "window_pick")
            for window, stride in ((2, 2), (3, 2), (5, 3), (7, 4), (31, 1))
        ),
    ],
)
def test_larger_problems(workspace, problem, threads):
    program = WindowProgram([problem], "f32")
    compiled = workspace.compile(workspace.write("model", ".mlir", program.text))
    run = workspace.run(compiled, program.inputs, "--threads", threads)
    oracle.assert_program_matches(run.outputs, program)
