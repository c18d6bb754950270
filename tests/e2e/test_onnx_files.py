"""What an import keeps of a file, and how it refuses a faulty one."""

import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

import models
from harness import TOOLS

HEADER = '<ir_version: 10, opset_import: ["" : 20, "local" : 1]>'


def write_model(workspace, text, header=HEADER):
    path = workspace.new_path("model", ".onnx")
    onnx.save(onnx.parser.parse_model(header + text), path)
    return path


def import_model(workspace, path):
    """Returns the IR's text and the warnings."""
    output = workspace.folder / "imported.mlir"
    command = [TOOLS / "dist-import", path, "-o", output]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return output.read_text(), result.stderr


def labels(text, op):
    return set(re.findall(rf'nn\.{op} "([^"]*)"', text))


def refuse(workspace, path, *mentions):
    return workspace.refused("dist-import", path, "-o", "out.mlir", mentions=[path.name, *mentions])


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(40, 40), nn.Tanh(), nn.Linear(40, 40, bias=False))
        self.body[2].weight = self.body[0].weight
        self.temperature = nn.Parameter(torch.tensor(2.0))
        self.register_buffer("shift", torch.randn(40))
        self.table = torch.randn(40, 40)

    def forward(self, x):
        return self.body(x @ self.table + self.shift) / self.temperature


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    module = Stateful().eval()
    path = tmp_path_factory.mktemp("stateful") / "stateful.onnx"
    return module, models.export(module, {"x": torch.randn(2, 40)}, path, outputs=("y",))


@pytest.fixture
def copied(stateful, workspace):
    for file in stateful[1].parent.iterdir():
        shutil.copy(file, workspace.folder)
    return workspace.folder / stateful[1].name


def test_state_keeps_its_names_roles_and_values(workspace, stateful):
    module, path = stateful
    text, warnings = import_model(workspace, path)
    assert not warnings
    tied = {"body.0.weight", "body.2.weight"}
    parameters = labels(text, "parameter")
    assert len(parameters & tied) == 1
    assert parameters - tied == {"body.0.bias", "temperature"}
    assert labels(text, "buffer") == {"shift", "table"}
    (weights,) = workspace.folder.glob("*.safetensors")
    expected = {**module.state_dict(), "table": module.table}
    for name, value in load_file(weights).items():
        np.testing.assert_array_equal(value, expected[name].numpy(), strict=True)


def test_ops_keep_their_names_and_places(workspace, stateful):
    text, _ = import_model(workspace, stateful[1])
    assert re.search(r'nn\.tanh .*nn\.name = "tanh"', text)
    assert 'nn.name = "val_' not in text
    assert 'loc("body.1"(' in text
    assert 'scopes = ["body", "body.1"]' in text
    assert "activation.Tanh" in text
    assert f'"{__file__}":{Stateful.forward.__code__.co_firstlineno + 1}:0' in text


def test_roles_without_metadata(workspace):
    path = write_model(
        workspace,
        """main (float[2] x, float[2] w) => (float[1, 2] y)
        <float[2] w = {1, 2}, float two = {2}, int64[2] shape = {1, 2}> {
            p = Pow (w, two)
            s = Add (x, p)
            y = Reshape (s, shape)
        }""",
    )
    text, _ = import_model(workspace, path)
    assert (labels(text, "input"), labels(text, "parameter")) == ({"x"}, {"w"})
    assert not labels(text, "buffer")


def test_local_functions_and_unneeded_nodes(workspace):
    path = write_model(
        workspace,
        """main (float[3] x) => (float[3] y) {
            unneeded = NonZero (x)
            y = local.twice <slope = 0.5> (x)
        }
        <domain: "local", opset_import: ["" : 20]>
        twice <slope> (a) => (c) {
            b = LeakyRelu <alpha: float = @slope> (a)
            c = Add (b, b)
        }""",
    )
    outputs = workspace.run(workspace.compile(path), {"x": np.float32([-3, 0, 2])}).outputs
    assert outputs["y"].tolist() == [-3, 0, 4]


@pytest.mark.parametrize(
    "module",
    [
        nn.Sequential(nn.Linear(4, 4)),  # Its weight is transposed and renamed.
        nn.Sequential(nn.LayerNorm(4), nn.LayerNorm(4)),  # Their equal weights are merged.
    ],
)
def test_warns_of_the_optimizer(workspace, module):
    path = workspace.new_path("optimized", ".onnx")
    torch.onnx.export(module.eval(), (torch.randn(2, 3, 4),), path, verbose=False)
    assert "optimize=False" in import_model(workspace, path)[1]


SYMBOLIC = "main (float[batch, 2] x, float[batch] y) => (float[batch] z) { z = Identity (y) }"


def test_one_shape_binds_a_symbol_everywhere(workspace):
    program = workspace.compile(
        write_model(workspace, SYMBOLIC), 'input { name: "x" shape: [3, 2] }'
    )
    inputs = {"x": np.zeros((3, 2), np.float32), "y": np.float32([4, 5, 6])}
    assert workspace.run(program, inputs).outputs["z"].tolist() == [4, 5, 6]


def test_symbols_must_have_one_size(workspace):
    path = write_model(workspace, SYMBOLIC)
    refuse(workspace, path, 'input { name: "x" shape: [8, 2] }', "[batch, 2]", 'name: "y"')
    plan = workspace.write_plan('input { name: "x" shape: [3, 2] } input { name: "y" shape: [5] }')
    arguments = (path, "--plan", plan, "-o", "program")
    workspace.refused("dist-compile", *arguments, mentions=["'batch'", "3 in input 'x'", "5 in"])


def test_unsupported_operators_are_named_together(workspace):
    path = write_model(
        workspace,
        """main (float[1, 1, 4, 4] x) => (float y) {
            [first] a = Det (x)
            [second] b = Det (a)
            [third] c = NonZero (b)
            [custom] y = local.Mystery (c)
        }""",
    )
    refuse(workspace, path, "Det, NonZero, local.Mystery", "first", "second", "third")


# The nodes of a graph of x, float[2, 3], and i, int64[2]; and what the message must say.
BAD_NODES = {
    "broadcast": ("t = Transpose (x) [bad] y = Add (x, t)", ["[2, 3]", "[3, 2]"]),
    "product": ("[bad] y = MatMul (x, x)", ["cannot multiply [2, 3] by [2, 3]"]),
    "reshape": ("s = Constant <value_ints = [4, -1]> () [bad] y = Reshape (x, s)", ["[4, -1]"]),
    "huge": (
        "s = Constant <value_ints = [4000000000, 4000000000]> () [bad] y = ConstantOfShape (s)",
        ["too large"],
    ),
    "axis": ("[bad] y = Softmax <axis = 2> (x)", ["axis 2"]),
    "index": ("k = Constant <value_int = -3> () [bad] y = Gather (x, k)", ["index -3"]),
    "equation": ('[bad] y = Einsum <equation = "ij,jk->iz"> (x, x)', ["ij,jk->iz"]),
    "attribute name": ("[bad] y = Softmax <axes = 1> (x)", ["axes"]),
    "attribute type": ('[bad] y = Softmax <axis = "last"> (x)', ["axis"]),
    "attribute value": ('[bad] y = Gelu <approximate = "fast"> (x)', ["fast", "tanh"]),
    "too few inputs": ("[bad] y = Add (x)", ["input size 1"]),
    "empty input": ('[bad] y = Sum (x, "")', ["missing"]),
    "unknown input": ("[bad] y = Add (x, ghost)", ["ghost"]),
    "cycle": ("[bad] a = Neg (y) y = Add (a, x)", ["'y'"]),
    "defined twice": ("y = Neg (x) [bad] y = Abs (x)", ["'y'"]),
    "types": ("[bad] y = Add (x, i)", ["float", "int64"]),
    "complex": ("[bad] y = Cast <to = 14> (x)", ["complex64"]),
    "shape from data": ("[bad] y = Reshape (x, i)", ["'i'", "static"]),
    "dropout": (
        """r = Constant <value_float = 1.25> () t = Constant <value = bool {1}> ()
        [bad] y = Dropout (x, r, t)""",
        ["1.25", "from 0 to 1"],
    ),
}


@pytest.mark.parametrize("fault", BAD_NODES)
def test_bad_node(workspace, fault):
    nodes, mentions = BAD_NODES[fault]
    path = write_model(workspace, f"main (float[2, 3] x, int64[2] i) => (float y) {{ {nodes} }}")
    refuse(workspace, path, "node 'bad'", *mentions)


def test_recursive_function(workspace):
    text = """main (float x) => (float y) { y = local.forever (x) }
    <domain: "local", opset_import: ["local" : 1]> forever (a) => (b) { b = local.forever (a) }"""
    refuse(workspace, write_model(workspace, text), "forever")


@pytest.mark.parametrize("opset", [10, 999])
def test_opset_out_of_range(workspace, opset):
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    path = write_model(workspace, "main (float[2] x) => (float[2] y) { y = Softmax (x) }", header)
    refuse(workspace, path, f"opset {opset}", "opset_version=20")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(b"", "empty"), (b"just some text\n", "not an ONNX model"), (b"PK\3\4....", ".pt")],
)
def test_not_a_model(workspace, contents, cause):
    path = workspace.new_path("model", ".onnx")
    path.write_bytes(contents)
    refuse(workspace, path, cause)


def test_truncated_model(workspace, copied):
    whole = copied.read_bytes()
    for size in (1, len(whole) // 2, len(whole) - 1):
        copied.write_bytes(whole[:size])
        refuse(workspace, copied, "truncated")


def test_short_and_missing_data(workspace, copied):
    data = copied.with_suffix(".onnx.data")
    data.write_bytes(data.read_bytes()[:-1])
    refuse(workspace, copied, data.name, "truncated")
    data.unlink()
    refuse(workspace, copied, data.name, "copy both")


def with_external_weight(workspace, **entries):
    """A model in a folder of its own that returns w, whose bytes `entries` locate."""
    model = onnx.parser.parse_model(HEADER + "main (float[2] x) => (float[2] y) { y = Add (x, w) }")
    weight = model.graph.initializer.add(name="w", dims=[2], data_type=onnx.TensorProto.FLOAT)
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    folder = workspace.new_path("folder")
    folder.mkdir()
    for place in (folder, workspace.folder):
        (place / "data").write_bytes(b"odd" + np.float32([1.5, -2]).tobytes())
    (folder / "link").symlink_to(workspace.folder / "data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_unaligned_data(workspace):
    program = workspace.compile(with_external_weight(workspace, location="data", offset=3))
    assert workspace.run(program, {"x": np.float32([1, 1])}).outputs["y"].tolist() == [2.5, -1]


def test_data_stays_in_the_folder(workspace):
    for location in ("../data", "link", workspace.folder / "data"):
        refuse(workspace, with_external_weight(workspace, location=location), "model's folder")


@pytest.mark.parametrize(("key", "value"), [("offset", -1), ("offset", 2**64 - 4), ("length", 7)])
def test_bad_range_of_data(workspace, key, value):
    refuse(workspace, with_external_weight(workspace, location="data", **{key: value}), value)
