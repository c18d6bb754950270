"""With `loss: "mean"` or `"sum"`, a model of the whole batch runs on each micro-batch alone."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import draws
import models
import oracle
from cases import GPU_STEPS, OPTIMIZERS, Case, random_batches

SGD = OPTIMIZERS["sgd"]
ROWS = 7


def pipeline(count, loss, mesh="", schedule="1f1b"):
    axis = f'axis: "pp" schedule: "{schedule}"' if "pp" in mesh else ""
    return f'pipeline {{ micro_batches: {count} loss: "{loss}" micro_batch_losses: "each" {axis} }}'


class InParts(nn.Module):
    """Has the parameters of `inner`, under their own names."""

    def __init__(self, inner, count, loss):
        super().__init__()
        self.inner, self.count, self.loss = inner, count, loss

    def named_parameters(self, *arguments, **options):
        return self.inner.named_parameters(*arguments, **options)

    def each(self, *batch):
        parts = zip(*(rows.tensor_split(self.count) for rows in batch), strict=True)
        return torch.stack([self.inner(*part) for part in parts])

    def forward(self, *batch):
        return getattr(self.each(*batch), self.loss)()


def check(workspace, case, mesh, count, loss, schedule="1f1b", steps=3):
    plan = case.plan(mesh, SGD) + pipeline(count, loss, mesh, schedule)
    program = workspace.compile(case.onnx, plan)
    parts = InParts(copy.deepcopy(case.module), count, loss)
    run = workspace.train(program, case.data, steps=steps)
    oracle.assert_matches(run, oracle.train(parts, case.batches[:steps], SGD))
    assert run.outputs["each"].shape == (count,)
    first = workspace.run(program, case.data, "--eval").outputs
    expected = parts.each(*map(torch.from_numpy, case.batches[0].values())).detach().numpy()
    oracle.assert_close(first["each"], expected, "the micro-batches' losses")


@pytest.mark.parametrize(
    ("name", "mesh", "count", "loss", "schedule"),
    [
        ("gpt-ragged", "pp=2, dp=2, tp=2", 3, "mean", "1f1b"),
        ("tiny", "pp=2", 8, "sum", "zb-h1"),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                ("gpt-ragged", "pp=2, dp=2, tp=2", 2, "sum", "zb-v"),
                ("gpt-even", "pp=2, tp=2", 4, "mean", "vpp"),
                ("gpt-uneven", "dp=2", 2, "mean", ""),
                ("tiny-symbolic", "", 3, "mean", ""),
                ("tiny", "pp=2", 1, "mean", "auto"),
                ("wide", "dp=2, tp=2", 4, "sum", ""),
                ("cnn", "pp=2", 2, "mean", "fthenb"),
                ("masked", "pp=2", 2, "mean", "zb-h2"),
            ]
        ),
    ],
)
def test_training_matches_pytorch(workspace, exported, name, mesh, count, loss, schedule):
    case = copy.copy(exported(name))
    if name == "tiny-symbolic":
        case.layout = lambda _: 'input { name: "x" shape: [8, 8] }\n'
    check(workspace, case, mesh, count, loss, schedule)


def test_own_losses_on_the_gpu(gpu, exported):
    check(gpu, exported("tiny"), "pp=2, dp=2", 3, "mean", steps=GPU_STEPS)


class Statistics(nn.Module):
    """Mixes samples in many ways, each of which bakes the batch's size into an export."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 5), nn.Linear(5, 4)

    def forward(self, x, y):
        hidden = self.first(x - x.mean(0))
        hidden = (hidden - hidden.mean((0, 1))) * (hidden.var((0, 1)) + 1).rsqrt()
        out = self.second(hidden.tanh())
        valid = (y > 0).to(out.dtype)
        terms = [
            ((out - y) * valid).square().sum() / (valid.sum() + 1),
            out.abs().sum() / len(x),
            (out.sin() / out.numel()).sum(),
            out.square().sum(-1).sum() / out.numel(),
            # The bias has a constant gradient, which counts the rows.
            0.01 * out.sum(),
            out.mean().square() / ROWS,
            out.std() + out.max() + out.logsumexp(0).mean(),
            (out.softmax(0) * y).sum() / 3,
            (hidden.flatten(0, 1).T @ hidden.flatten(0, 1) / len(x)).square().mean(),
            self.second.weight.square().sum(),
        ]
        return sum(terms) * 0.05


@pytest.fixture(scope="module")
def statistics(tmp_path_factory):
    torch.manual_seed(0)
    case = Case(Statistics(), random_batches(x=(ROWS, 2, 3), y=(ROWS, 2, 4)), "")
    return case.export(tmp_path_factory.mktemp("statistics") / "model.onnx")


@pytest.mark.parametrize(
    ("mesh", "count", "loss"),
    [("pp=2, dp=2", 3, "mean"), pytest.param("", 2, "sum", marks=pytest.mark.full)],
)
def test_statistics_are_the_micro_batchs_own(workspace, statistics, mesh, count, loss):
    check(workspace, statistics, mesh, count, loss)


class Normalized(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.Tanh()),
            *(nn.Flatten(), nn.Linear(12, 2)),
        )

    def forward(self, x, y):
        return functional.mse_loss(self.layers(x), y)


@pytest.mark.full
def test_batch_norm_sees_each_micro_batch_in_turn(workspace):
    torch.manual_seed(0)
    case = Case(Normalized(), random_batches(x=(ROWS, 2, 4, 4), y=(ROWS, 2)), "")
    batch = {name: torch.from_numpy(rows) for name, rows in case.batches[0].items()}
    path = models.export(copy.deepcopy(case.module), batch, workspace.new_path("model", ".onnx"))
    program = workspace.compile(path, case.plan("pp=2, dp=2", SGD) + pipeline(3, "mean", "pp"))
    run, parts = workspace.train(program, case.data, steps=1), InParts(case.module, 3, "mean")
    oracle.assert_matches(run, oracle.train(parts, case.batches[:1], SGD))
    parts(*batch.values())
    for name in ("layers.1.running_mean", "layers.1.running_var"):
        oracle.assert_close(run.parameters[name], case.module.get_buffer(name).numpy(), name)


def model(*lines, rows=6):
    """`%h` is the input times a parameter. `$` stands for its type, and `@` for a scalar's."""
    lines = [
        '%x = nn.input "x" : $',
        '%w = nn.parameter "w" init(dense<2.0> : @) : @',
        "%ws = nn.broadcast %w [] : @ -> $",
        "%h = nn.mul %x, %ws : $",
        *lines,
    ]
    body = "\n".join(lines).replace("$", f"tensor<{rows}xf64>").replace("@", "tensor<f64>")
    return f"func.func @main() {{\n{body}\nreturn\n}}\n"


def test_a_buffer_with_2_to_the_45_paths_to_its_next_value(workspace):
    text = model(
        '%v0 = nn.buffer "seen" init(dense<1.0> : @) : @',
        "%half = nn.fill 0.5 : @",
        *(
            f"%d{n} = nn.add %v{n}, %v{n} : @\n%v{n + 1} = nn.mul %d{n}, %half : @"
            for n in range(45)
        ),
        "%s = nn.reduce sum %h over [0] : $ -> @",
        "%next = nn.add %v45, %s : @",
        "nn.assign %v0 = %next : @",
        'nn.minimize %s "sgd {}" : @',
    )
    program = workspace.compile(workspace.write("model", ".mlir", text), pipeline(2, "sum"))
    assert workspace.train(program, {"x": np.ones(6)}, steps=1).parameters["seen"] == 1 + 12


def test_dropout_derivatives_buffers_and_longer_inputs(workspace):
    text = model(
        '%d = nn.dropout %h rate 0.5 stream "mask" : $',
        "%total = nn.reduce sum %d over [0] : $ -> @",
        "%six = nn.fill 6.0 : @",
        "%mean = nn.div %total, %six : @",
        "%slope = nn.grad %mean : @ wrt %w : @",
        # Two numbers for each row, which are summed before they meet the rows.
        '%z = nn.input "z" : tensor<12xf64>',
        "%weight = nn.reduce sum %z over [0] : tensor<12xf64> -> @",
        "%pairs = nn.reshape %z : tensor<12xf64> -> tensor<6x2xf64>",
        '%met = nn.dot "bi,b->i" %pairs, %x : tensor<6x2xf64>, $ -> tensor<2xf64>',
        '%running = nn.buffer "running" init(dense<1.0> : @) : @',
        "%rate = nn.fill 0.25 : @",
        "%gap = nn.sub %mean, %running : @",
        "%move = nn.mul %gap, %rate : @",
        "%next = nn.add %running, %move : @",
        "nn.assign %running = %next : @",
        "%loss = nn.mul %slope, %mean : @",
        'nn.minimize %loss "sgd { lr: 1 }" : @',
        'nn.output "slope" %slope : @',
        'nn.output "weight" %weight : @',
        'nn.output "met" %met : tensor<2xf64>',
    )
    x, z = np.arange(1.0, 7), np.arange(12.0)
    program = workspace.compile(workspace.write("model", ".mlir", text), pipeline(4, "mean"))
    run = workspace.train(program, {"x": x, "z": z}, steps=1)

    def parts(rows):
        return np.array_split(rows, 4)

    kept = x * draws.dropout_factors((6,), 0.5, "mask", step=0, seed=0)
    slopes, running = np.array([part.mean() for part in parts(kept)]), 1
    for slope in slopes:
        running += (2 * slope - running) / 4
    pairs = z.reshape(6, 2)
    expected = {
        "slope": slopes,
        "each": 2 * slopes**2,
        "weight": [part.sum() for part in parts(pairs)],
        "met": [part.sum(0) for part in parts(pairs * x[:, None])],
        "w": 2 - np.mean(slopes**2),
        "running": running,
    }
    for name, wanted in expected.items():
        oracle.assert_close({**run.outputs, **run.parameters}[name], wanted, name, 1e-12)
    assert run.losses == pytest.approx([np.mean(2 * slopes**2)])


SUM = "%total = nn.reduce sum %y over [0] : $ -> @"
REFUSED = {
    "roll": (["%y = nn.roll %h by 1 along 0 : $", SUM], "nn.roll mixes the samples"),
    "pairs": (
        [
            '%all = nn.dot "a,b->ab" %h, %x : $, $ -> tensor<6x6xf64>',
            "%y = nn.reduce max %all over [1] : tensor<6x6xf64> -> $",
            SUM,
        ],
        "nn.dot mixes the samples",
    ),
    "numbered": (
        [
            "%c = nn.constant dense<[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]> : $",
            "%y = nn.mul %h, %c : $",
            SUM,
        ],
        "made for each of the batch's 6 rows",
    ),
    "divisor": (
        [
            "%s = nn.reduce sum %h over [0] : $ -> @",
            "%c = nn.fill 12.0 : @",
            "%total = nn.div %s, %c : @",
        ],
        "by 12, which may or may not stand for the batch's 6 rows",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_decided_is_refused(workspace, name):
    lines, message = REFUSED[name]
    path = workspace.write("model", ".mlir", model(*lines, 'nn.output "loss" %total : @'))
    plan = workspace.write_plan(pipeline(2, "mean"))
    mentions = [f"{path.name}:", message, 'loss: "exact"']
    workspace.refused("dist-compile", path, "--plan", plan, "-o", "program", mentions=mentions)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('micro_batch_losses: "each"', 'only for loss: "mean" or "sum"'),
        ('loss: "sum" micro_batch_losses: "loss"', "has an output 'loss' already"),
    ],
)
def test_wrong_requests_for_the_losses(workspace, fields, message):
    text = model("%s = nn.reduce sum %h over [0] : $ -> @", 'nn.output "loss" %s : @')
    path, plan = workspace.write("m", ".mlir", text), workspace.write_plan(f"pipeline {{{fields}}}")
    workspace.refused("dist-compile", path, "--plan", plan, "-o", "program", mentions=[message])
