"""What the tests of `auto` share."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path

GIB = 1 << 30
TRAIN = "optimizer { adamw {} }\n"


@dataclass
class Found:
    program: Path
    report: dict
    output: str


def auto(ranks, finalists=None):
    """Few finalists make a test quick."""
    return f"auto {{ ranks: {ranks} {f'finalists: {finalists}' if finalists else ''} }}\n"


def search(workspace, model, plan):
    program, report = workspace.new_path("program"), workspace.new_path("report", ".json")
    flags = ("--plan", workspace.write_plan(plan), "-o", program, "--report", report)
    output = workspace.tool("dist-compile", model, *flags, *workspace.target_flags)
    return Found(program, json.loads(report.read_text()), output)


def peak_bytes(report):
    return max(each["peak_bytes"] for each in report["rank_classes"])


def mlp(workspace, batch, widths):
    """Writes a chain of products and tanh with drawn weights. Its loss is the sum of the last."""
    rows = [f"tensor<{batch}x{width}xf32>" for width in widths]
    lines = [f'%h0 = nn.input "x" : {rows[0]}']
    for n, (before, after) in enumerate(itertools.pairwise(widths)):
        weight = f"tensor<{after}x{before}xf32>"
        start = "init(#nn.draw<normal 0.0, 0.05>)"
        lines += [
            f'%w{n} = nn.parameter "layers.{n}.weight" {start} : {weight}',
            f'%p{n} = nn.dot "bi,oi->bo" %h{n}, %w{n} : {rows[n]}, {weight} -> {rows[n + 1]}',
            f"%h{n + 1} = nn.tanh %p{n} : {rows[n + 1]}",
        ]
    lines += [
        f"%loss = nn.reduce sum %h{len(widths) - 1} over [0, 1] : {rows[-1]} -> tensor<f32>",
        'nn.output "loss" %loss : tensor<f32>',
    ]
    return workspace.write("mlp", ".mlir", "\n".join(["func.func @main() {", *lines, "return }"]))
