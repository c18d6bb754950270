"""Kernels that run on the pieces of a CPU matmul give what NumPy does, on any number of threads."""

import json

import numpy as np
import pytest

# Each is past a different limit of a block. In the last, the sum is too long to stay in the cache.
SIZES = [(130, 129, 17), (7, 2500, 33), (211, 200, 400), (100, 190, 700)]


def model_and_data():
    random = np.random.default_rng(0)
    lines, inputs, expected = [], {}, {}
    for i, (m, n, k) in enumerate(SIZES):
        shapes = {"x": (k, m), "w": (n, k), "b": (n,), "r": (m, n), "y": (m, k)}
        types = {a: f"tensor<{'x'.join(map(str, s))}xf32>" for a, s in shapes.items()}
        for a, shape in shapes.items():
            inputs[f"{a}{i}"] = random.integers(-3, 4, shape).astype(np.float32)
            lines.append(f'%{a}{i} = nn.input "{a}{i}" : {types[a]}')
        x, w, b, r, y = (inputs[f"{a}{i}"] for a in shapes)
        out = types["r"]
        lines.append(f"""
          %p{i} = nn.dot "km,nk->mn" %x{i}, %w{i} : {types["x"]}, {types["w"]} -> {out}
          %rows{i} = nn.broadcast %b{i} [1] : {types["b"]} -> {out}
          %sum{i} = nn.add %p{i}, %rows{i} : {out}
          %only{i} = nn.mul %sum{i}, %r{i} : {out}
          %q{i} = nn.dot "mk,nk->mn" %y{i}, %w{i} : {types["y"]}, {types["w"]} -> {out}
          %after{i} = nn.sub %q{i}, %only{i} : {out}
          nn.output "kept{i}" %q{i} : {out}
          nn.output "after{i}" %after{i} : {out}
          nn.output "only{i}" %only{i} : {out}""")
        expected[f"only{i}"] = (x.T @ w.T + b) * r
        expected[f"kept{i}"] = y @ w.T
        expected[f"after{i}"] = y @ w.T - expected[f"only{i}"]
    return "func.func @main() {\n" + "\n".join(lines) + "\nreturn }", inputs, expected


@pytest.mark.parametrize(("threads", "instructions"), [(1, ""), (3, "avx2"), (2, "baseline")])
def test_epilogues_match_numpy(workspace, threads, instructions):
    text, inputs, expected = model_and_data()
    workspace.variables["MESHWRIGHT_MAX_ISA"] = instructions
    program = workspace.compile(workspace.write("model", ".mlir", text))
    trace = workspace.new_path("trace", ".json")
    outputs = workspace.run(program, inputs, "--threads", threads, "--trace", trace).outputs
    for name, wanted in expected.items():
        np.testing.assert_array_equal(outputs[name], wanted, err_msg=name)
    names = [event["name"] for event in json.loads(trace.read_text())["traceEvents"]]
    assert sum(name.startswith("matmul") and " + kernel" in name for name in names) == 2 * len(
        SIZES
    )


def test_an_epilogue_does_not_overwrite_what_its_product_still_reads(workspace):
    square = "tensor<200x200xf32>"
    text = f"""func.func @main() {{
      %x = nn.input "x" : {square}
      %a = nn.relu %x : {square}
      %p = nn.dot "km,kn->mn" %a, %a : {square}, {square} -> {square}
      %y = nn.add %p, %a : {square}
      %z = nn.dot "mk,kn->mn" %x, %y : {square}, {square} -> {square}
      %flipped = nn.transpose %z [1, 0] : {square} -> {square}
      %both = nn.sub %z, %flipped : {square}
      nn.output "both" %both : {square}
      return }}"""
    x = np.random.default_rng(1).integers(-2, 3, (200, 200)).astype(np.float32)
    a = np.maximum(x, 0)
    z = x @ (a.T @ a + a)
    np.testing.assert_array_equal(workspace.run_mlir(text, {"x": x})["both"], z - z.T)


def test_an_unknown_instruction_set_is_refused(workspace):
    model = workspace.write("model", ".mlir", model_and_data()[0])
    workspace.variables["MESHWRIGHT_MAX_ISA"] = "avx3"
    workspace.refused("dist-compile", model, "-o", "program", mentions=["'avx3'", "avx512"])
