"""Each differentiable op in a model that trains, and models with what those lack."""

import re

from derivative_cases import CASES, MESH, SHARDED_CASES
from elementwise_ops import OPS
from fuzz import ROOT

SPLIT = f"{{dist.sharding = #dist.sharding<{MESH}, [dp]>}}"
ROWS = "tensor<4x3xf32>"
START = f"""%x = nn.input "x" {SPLIT} : {ROWS}
%w = nn.parameter "w" init(#nn.draw<normal 0.0, 0.02>) : {ROWS}
%h = nn.mul %x, %w {{nn.name = "h"}} : {ROWS}"""
TRAINING = f"""%loss = nn.reduce sum %h over [0, 1] : {ROWS} -> tensor<f32>
nn.metric "m" %loss : tensor<f32>
nn.minimize %loss "adamw {{ lr: 1e-3 }} clip_norm: 1" : tensor<f32>"""

BODIES = {
    "jvp": f"""%t = nn.jvp %h : {ROWS} wrt %x along %w : {ROWS}
nn.output "t" %t : {ROWS}""",
    "jacobian": f"""%j = nn.jacobian %h : {ROWS} wrt %x {{batch_dims = 1}}
: {ROWS} -> tensor<4x3x3xf32>
nn.output "j" %j : tensor<4x3x3xf32>""",
    "laplacian": f"""%s = nn.sin %h : {ROWS}
%l = nn.laplacian %s : {ROWS} wrt %x {{batch_dims = 1}} : {ROWS}
nn.output "l" %l : {ROWS}""",
    "state": f"""%b = nn.buffer "b" init(dense<0.0> : {ROWS}) : {ROWS}
%noise = nn.random uniform stream "s" : {ROWS}
%next = nn.add %b, %noise : {ROWS}
nn.assign %b = %next : {ROWS}
%mode = nn.is_training : tensor<i1>
nn.output "mode" %mode : tensor<i1>""",
    "local_map": f"""%y = dist.local_map %h : {ROWS}
in [#dist.sharding<{MESH}, [dp]>] reshard_inputs
out [#dist.sharding<{MESH}, [dp]>] -> {ROWS} {{
^body(%p: tensor<2x3xf32>):
%c = dist.coordinate "dp" : tensor<i64>
%s = dist.group_shift %p by 1 over "dp" : tensor<2x3xf32> -> tensor<2x3xf32>
%r = dist.group_reduce %s by sum over "dp" : tensor<2x3xf32> -> tensor<2x3xf32>
%g = dist.group_gather %r along 0 over "dp" : tensor<2x3xf32> -> {ROWS}
%e = dist.group_exchange %g split 0 join 0 over "dp" : {ROWS} -> {ROWS}
%q = dist.group_scatter %e along 0 over "dp" : {ROWS} -> tensor<2x3xf32>
dist.yield %q : tensor<2x3xf32>
}}
nn.output "y" %y : {ROWS}""",
}
SETTINGS = {
    "half": "nn.precision = f16, nn.seed = 7",
    "zero": f'dist.mesh = {MESH}, nn.zero = "axis: \\"dp\\" stage: 3"',
    "memory": "nn.memory_gib = 1.0",
    "micro_batches": 'nn.pipeline = "micro_batches: 2"',
}


def module(*parts, attributes=""):
    body = "\n".join(parts)
    return f"module attributes {{{attributes}}} {{\nfunc.func @main() {{\n{body}\nreturn\n}}\n}}\n"


def training(case):
    lines = [
        f'%{name} = nn.parameter "{name}" {SPLIT} : <{shape}>'
        for name, shape in zip("abcd", case.shapes, strict=False)
    ]
    every = list(range(case.result.count("x") + 1))
    lines += [
        case.text,
        f"%loss = nn.reduce sum %y over {every} : <{case.result}> -> tensor<f64>",
        'nn.minimize %loss "sgd { lr: 0.1 }" : tensor<f64>',
    ]
    return re.sub(r" <([\dx]+)>", r" tensor<\1xf64>", module(*lines))


def seeds():
    # The elementwise ops share their code, so one stands for all.
    cases = {name: case for name, case in CASES.items() if name not in OPS or name == "pow"}
    found = {name: training(case) for name, case in (cases | SHARDED_CASES).items()}
    found |= {name: module(START, body, TRAINING) for name, body in BODIES.items()}
    found |= {name: module(START, TRAINING, attributes=text) for name, text in SETTINGS.items()}
    found["mlp"] = (ROOT / "examples" / "mlp.mlir").read_text()
    return {name: text.encode() for name, text in found.items()}
