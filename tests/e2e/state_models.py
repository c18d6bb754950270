"""A hand-written model of any size, for tests of how its state is kept."""

import json

import numpy as np
from safetensors.numpy import load_file

ADAMW = "optimizer { adamw { lr: 0.01 } clip_norm: 1.0 }\n"


def stack(layers, width, hidden, rows, drawn=True):
    """Residual MLP blocks with dropout. Its last matrix is its first one again."""
    stream, inner = f"tensor<{rows}x{width}xf32>", f"tensor<{rows}x{hidden}xf32>"
    matrix, square = f"tensor<{hidden}x{width}xf32>", f"tensor<{width}x{width}xf32>"
    start = f"init(#nn.draw<uniform {-(width**-0.5):.3f}, {width**-0.5:.3f}>)" * drawn
    body = f"""
        %x = nn.input "x" : {stream}
        %y = nn.input "y" : {stream}
        %tied = nn.parameter "head" {start} {{nn.aliases = ["embedding"]}} : {square}
        %h0 = nn.dot "bi,io->bo" %x, %tied : {stream}, {square} -> {stream}"""
    for n in range(layers):
        body += f"""
        %up{n} = nn.parameter "blocks.{n}.up" {start} : {matrix}
        %down{n} = nn.parameter "blocks.{n}.down" {start} : {matrix}
        %z{n} = nn.dot "bi,hi->bh" %h{n}, %up{n} : {stream}, {matrix} -> {inner}
        %a{n} = nn.tanh %z{n} : {inner}
        %d{n} = nn.dropout %a{n} rate 0.25 : {inner}
        %o{n} = nn.dot "bh,hi->bi" %d{n}, %down{n} : {inner}, {matrix} -> {stream}
        %h{n + 1} = nn.add %h{n}, %o{n} : {stream}"""
    return f"""func.func @main() {{ {body}
        %fit = nn.dot "bo,io->bi" %h{layers}, %tied : {stream}, {square} -> {stream}
        %error = nn.sub %fit, %y : {stream}
        %loss = nn.dot "bi,bi->" %error, %error : {stream}, {stream} -> tensor<f32>
        nn.output "loss" %loss : tensor<f32>
        nn.output "seen" %x : {stream}
        return }}"""


def stack_weights(layers, width, hidden):
    shapes = {"head": (width, width)}
    shapes |= {f"blocks.{n}.{m}": (hidden, width) for n in range(layers) for m in ("up", "down")}
    draws = np.random.default_rng(1)
    return {name: draws.random(shape, np.float32) / width for name, shape in shapes.items()}


def stack_data(width, rows, batches=5):
    values = np.random.default_rng(0).standard_normal((2, batches * rows, width), np.float32)
    return {"x": values[0], "y": values[1]}


def stack_plan(mesh="", more="", optimizer=ADAMW, spec="tp, _"):
    plan = f'mesh: "{mesh}"\n' if mesh else ""
    if "dp" in mesh:
        plan += 'shard { match: "x" spec: "dp" } shard { match: "y" spec: "dp" }\n'
    if "tp" in mesh:
        plan += f'shard {{ match: "blocks.*" spec: "{spec}" }}\n'
    if "pp" in mesh:
        plan += 'pipeline { axis: "pp" micro_batches: 2 }\n'
    return f'{plan}loss {{ output: "loss" }}\n{optimizer}{more}'


def whole_state(workspace, checkpoint):
    merged = workspace.new_path("state", ".safetensors")
    workspace.tool("dist-ckpt", "merge", checkpoint, "-o", merged, "--optimizer-state")
    return load_file(merged)


def assert_same_bits(state, other):
    assert {name: value.tobytes() for name, value in state.items()} == {
        name: value.tobytes() for name, value in other.items()
    }


def saved_step(checkpoint):
    return json.loads((checkpoint / "checkpoint.json").read_text())["step"]
