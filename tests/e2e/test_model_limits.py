"""Small files that ask for much. Each is refused under a cap on memory and on processor time."""

import os
import resource
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

from harness import ROOT, TOOLS, Workspace
from paddle_cases import paddle_model, paddle_op

MOST_BYTES, MOST_SECONDS = 1 << 30, 60
T = "tensor<4xf32>"
full = pytest.mark.full


class Capped(Workspace):
    stack_bytes = 8 << 20

    def _call(self, tool, arguments):
        def cap():
            resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
            resource.setrlimit(resource.RLIMIT_STACK, (self.stack_bytes, self.stack_bytes))
            resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))

        return subprocess.run(
            [TOOLS / tool, *map(str, arguments)],
            cwd=self.folder,
            preexec_fn=cap,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=10 * MOST_SECONDS,
            check=False,
        )

    def refuses(self, model, *mentions, plan=None):
        flags = ("--plan", self.write_plan(plan)) if plan else ()
        return self.refused("dist-compile", model, *flags, "-o", "program", mentions=mentions)

    def vast(self, name, size):
        """A file that takes no room."""
        with (self.folder / name).open("wb") as file:
            file.truncate(size)
        return self.folder / name


@pytest.fixture
def capped(tmp_path):
    return Capped(tmp_path)


def mlir(body="", attribute="", before="", result="%x"):
    note = f"{{note = {attribute}}}" if attribute else ""
    return f"""{before}
    func.func @main() {{
      %x = nn.input "x" {note} : {T}
      {body}
      nn.output "y" {result} : {T}
      return
    }}"""


def aliases(count, pattern):
    lines = (f"#a{i + 1} = {pattern.replace('@', f'#a{i}')}" for i in range(count))
    return "#a0 = 1\n" + "\n".join(lines)


def derivatives(order, of="%g{before}"):
    lines = [f"%g0 = nn.sin %x : {T}"]
    for i in range(order):
        lines.append(f"%g{i + 1} = nn.grad {of.format(before=i)} : {T} wrt %x : {T}")
    return mlir("\n".join(lines), result=f"%g{order}")


DEEP = 100_000
# The text, and what the message must say.
BAD_MLIR = {
    "brackets": (lambda: mlir(attribute="[" * DEEP + "]" * DEEP), [":3:", "257", "256"]),
    "regions": (lambda: "module {" * DEEP + "}" * DEEP, [":1:", "256"]),
    "brackets behind a comment": (
        lambda: mlir(attribute="[#dist.mesh<//>, " + "[" * DEEP + "\na=1>"),
        [":3:", "comment"],
    ),
    "chain of aliases": (lambda: mlir("", f"#a{DEEP}", aliases(DEEP, "[@]")), [":258:", "256"]),
    "doubling aliases": (lambda: mlir("", "#a60", aliases(60, "\n[@, @]")), ["1048576", "#a"]),
    "signs": (lambda: mlir(attribute=f"affine_map<(i) -> ({'- ' * DEEP}i)>"), ["affine", "256"]),
    "result number": (lambda: mlir(result="%z#4000000000"), [":5:", "4000000000"]),
    "wide integers": (lambda: mlir(attribute=f"array<i16777208: {'1,' * DEEP}1>"), ["i16777208"]),
    "dimensions": (lambda: mlir(f'%w = nn.input "w" : tensor<{"1x" * 17}f32>'), [":4:", "16 dim"]),
    "elements": (
        lambda: mlir(f"%w = nn.constant dense<1.0> : tensor<{2**62}x{2**62}xf32>"),
        [":4:", 2**62, "2^44"],
    ),
    "order": (lambda: derivatives(13), [":17:", "order 13", "limit is 12"]),
    "derivatives": (lambda: derivatives(16385, of="%g0"), ["16385", "16384"]),
}


@pytest.mark.parametrize("fault", BAD_MLIR)
def test_mlir(capped, fault):
    text, mentions = BAD_MLIR[fault]
    model = capped.write("model", ".mlir", text())
    capped.refuses(model, model.name, *mentions)


def test_dist_opt_checks_its_text_too(capped):
    model = capped.write("model", ".mlir", BAD_MLIR["brackets"][0]())
    capped.refused("dist-opt", model, mentions=["256"])


def test_the_highest_order_is_right(capped):
    x = np.float32([0, 1, 2, 3])
    y = capped.run_mlir(derivatives(12), {"x": x})["y"]
    np.testing.assert_allclose(y, np.sin(x), atol=1e-6)


def test_steps_of_an_inner_descent_are_of_one_order(capped):
    steps = [
        f"""%square{i} = nn.mul %x{i}, %x{i} : {T}
        %slope{i} = nn.grad %square{i} : {T} wrt %x{i} : {T}
        %x{i + 1} = nn.sub %x{i}, %slope{i} : {T}"""
        for i in range(21)
    ]
    text = mlir("\n".join([f"%x0 = nn.neg %x : {T}", *steps]), result="%x21")
    x = np.float32([1, 2, 3, 4])
    outputs = capped.run_mlir(text, {"x": x})
    np.testing.assert_array_equal(outputs["y"], x)


def test_a_gradient_by_a_vast_row_compiles(capped):
    row = f"tensor<1x{2**36}xf32>"
    text = f"""func.func @main() {{
      %x = nn.input "x" : {row}
      %y = nn.sin %x : {row}
      %slope = nn.grad %y : {row} wrt %x : {row}
      nn.output "slope" %slope : {row}
      return
    }}"""
    assert "nn.cos" in capped.tool(
        "dist-opt", capped.write("m", ".mlir", text), "--expand-gradients"
    )


def test_a_chain_of_ops_may_be_longer_than_the_stack(capped):
    length, capped.stack_bytes = 4200, 256 << 10
    sums = [f"%v{i + 1} = nn.add %v{i}, %v0 : {T}" for i in range(length)]
    text = mlir("\n".join([f"%v0 = nn.abs %x : {T}", *sums]), result=f"%v{length}")
    program = capped.compile(capped.write("model", ".mlir", text))
    capped.stack_bytes = Capped.stack_bytes
    x = np.float32([1, 2, 3, 4])
    np.testing.assert_array_equal(capped.run(program, {"x": x}).outputs["y"], (length + 1) * x)


def test_the_weights_of_mlir_stay_in_its_folder(capped):
    folder = capped.folder / "model"
    folder.mkdir()
    save_file({"w": np.zeros(4, np.float32)}, capped.folder / "secret")
    (folder / "link").symlink_to("../secret")
    os.mkfifo(folder / "pipe")
    body = mlir(f'%w = nn.parameter "w" : {T}', result="%w")
    for name, cause in (
        ("../secret", "outside"),
        (capped.folder / "secret", "outside"),
        ("link", "leads out"),
        ("pipe", "pipe"),
    ):
        (folder / "m.mlir").write_text(f'module attributes {{nn.weights = "{name}"}} {{{body}}}')
        capped.refuses(folder / "m.mlir", cause, "nn.weights")


LAYERS = 'mesh: "pp=2"\npipeline {{ axis: "pp" segment: "layer:{}" }}'
BAD_PLANS = {
    "ranks": ('mesh: "dp=256, tp=257"', [":1:", "tp=257", "65536"]),
    "axes": (f'mesh: "{", ".join(f"a{i}=1" for i in range(33))}"', [":1:", "33 axes", "32"]),
    "micro-batches": ("\npipeline { micro_batches: 4097 }", [":2:", "4097", "4096"]),
    "virtual stages": ("\npipeline { virtual_stages: 257 }", [":2:", "257", "256"]),
    "alternatives": (f'freeze: "{"{a,b}" * 60}"', [":1:", "1024"]),
    "stars": (f'freeze: "{"*a" * 2000}b"', [":1:", "matches no parameter"]),
    "counted repeats": (LAYERS.format("((((a{255}){255}){255}){255})"), [":2:", "{...}"]),
    "nested pattern": (LAYERS.format("(" * DEEP), [":2:", "1024"]),
    "long word": ("a" * 10_000_000 + ": 1", [":1:", "no field"]),
    "nested JSON": ('{"shard":' + '{"shard":[' * 1_000_000, ["plan-"]),
    "nested lists": ('{"freeze":' + "[" * 1_000_000, ["plan-"]),
}


@pytest.mark.parametrize("fault", BAD_PLANS)
def test_plan(capped, fault):
    plan, mentions = BAD_PLANS[fault]
    body = mlir(f'%w = nn.parameter "{"a" * 10_000}" : {T}', result="%w")
    model = capped.write("model", ".mlir", body)
    capped.refuses(model, *mentions, plan=plan)


def test_vast_files_are_not_read(capped):
    model = ROOT / "examples/mlp.mlir"
    capped.refuses(capped.vast("vast.mlir", 1 << 40), "vast.mlir", 1 << 40, "1.0 GiB")
    capped.refuses(capped.vast("vast.json", 1 << 40), "vast.json", "256.0 MiB")
    settings = capped.vast("vast.txtpb", 1 << 40)
    capped.refused("dist-compile", model, "--plan", settings, "-o", "p", mentions=["32.0 MiB"])
    capped.refuses(model, "vast.txtpb", "32.0 MiB", plan='cluster: "vast.txtpb"')
    # One field of 2^39 bytes, the model's description.
    with capped.vast("vast.onnx", 1 << 40).open("r+b") as file:
        file.write(b"\x32\x80\x80\x80\x80\x80\x10")
    capped.refuses("vast.onnx", "2.0 GiB", "external data")


def test_a_plans_cluster_is_no_pipe(capped):
    os.mkfifo(capped.folder / "pipe")
    capped.refuses(ROOT / "examples/mlp.mlir", ":1:", "a pipe", plan='cluster: "pipe"')


OPSETS = '["" : 20, "local" : 1, "ai.onnx.preview.training" : 1]'


def graph(nodes, inputs="float[4] x", functions=()):
    text = f"<ir_version: 10, opset_import: {OPSETS}> main ({inputs}) => (y) {{ {nodes} }}"
    header = f' <domain: "local", opset_import: {OPSETS}> '
    return onnx.parser.parse_model(header.join([text, *functions]))


def number(name, value):
    return f"{name} = Constant <value_int{'s' * isinstance(value, list)} = {value}> ()\n"


def calls(count, body, first="b = Neg (a)", attributes=""):
    """Functions f0 to f`count`, each of which has `body` with PREVIOUS for the one before."""
    bodies = [first, *(body.replace("PREVIOUS", f"local.f{i}") for i in range(count))]
    return [f"f{i} {attributes} (a) => (b) {{ {text} }}" for i, text in enumerate(bodies)]


def loops(depth, rounds, innermost="v0 = Identity (u0)"):
    body = innermost
    for i in range(depth):
        source, result = ("x", "y") if i == depth - 1 else (f"u{i + 1}", f"v{i + 1}")
        body = f"""[loop{i}] {result} = Loop <body = round (i{i}, go{i}, u{i}) => (go{i}, v{i}) {{
            {body} }}> (rounds, "", {source})"""
    return graph(number("rounds", rounds) + body)


def nested_branches(depth):
    """As bytes, since Python's protobuf stops at a third of this depth."""

    def field(tag, payload):
        size, length = len(payload), b""
        while size > 127:
            size, length = size >> 7, length + bytes([128 | size & 127])
        return bytes([tag << 3 | 2]) + length + bytes([size]) + payload

    inner = b""
    for _ in range(depth):
        inner = field(1, field(4, b"If") + field(5, field(6, inner)))
    return graph("y = Neg (x)").SerializeToString() + field(7, inner)


def shape_from(count, step, start=None):
    """A Reshape whose shape is the largest of the integers after `count` steps."""
    nodes = start or number("size", [4096]) + "c0 = ConstantOfShape <value = int64[1] {4}> (size)"
    for i in range(count):
        nodes += f"\nc{i + 1} = {step.replace('@', f'c{i}')}"
    return graph(f"{nodes}\nshape = ReduceMax (c{count}) [bad] y = Reshape (x, shape)")


def gradients(order, reverse=False):
    nodes = ["g0 = Sin (x)"]
    for i in range(order):
        gradient = f'ai.onnx.preview.training.Gradient <xs = ["x"], y = "g{i}">'
        nodes.append(f"[order{i + 1}] g{i + 1} = {gradient} (x)")
    return graph("\n".join([*(nodes[::-1] if reverse else nodes), f"y = Neg (g{order})"]))


def on_devices(count, entries, group):
    model = graph("[bad] y = Neg (x)")
    model.configuration.add(name="all", num_devices=count)
    use = model.graph.node[0].device_configurations.add(configuration_id="all")
    spec = use.sharding_spec.add(tensor_name="x", device=[-1] * entries)
    spec.index_to_device_group_map.add(key=-1, value=range(group))
    return model


PASS_ON = "<g = twice () => (r) { r = If <then_branch: graph = @g, else_branch: graph = @g> (a) }>"
BAD_ONNX = {
    "doubling functions": (
        lambda: graph(
            "y = local.f40 (x)", functions=calls(40, "t = PREVIOUS (a) b = PREVIOUS (t)")
        ),
        [3 * 2**40 - 1, "1048576"],
    ),
    "chain of functions": (
        lambda: graph("y = local.f5000 (x)", functions=calls(5000, "b = PREVIOUS (a)")),
        ["f4935", "65 subgraphs and calls", "64"],
    ),
    "nested branches": (lambda: nested_branches(70), ["65 subgraphs and calls", "64"]),
    "endless branches": (lambda: nested_branches(5000), ["not an ONNX model"]),
    "rounds": (lambda: loops(1, 10**15), ["'loop0'", 10**15, "16384"]),
    "steps of an RNN": (
        lambda: graph(
            "[bad] y = RNN <hidden_size = 1> (x, w, w)", f"float[{2**40}, 1, 1] x, float[1, 1, 1] w"
        ),
        ["'bad'", 2**40, "16384"],
    ),
    "sequence": (
        lambda: graph("[bad] s = SplitToSequence (x) y = SequenceLength (s)", f"float[{2**40}] x"),
        ["'bad'", 2**40, "65536"],
    ),
    "range as a shape": (
        lambda: graph(
            number("one", 1) + number("end", 10**9) + "r = Range (one, end, one)"
            "[bad] y = Expand (x, r)"
        ),
        ["'bad'", 10**9 - 1, "65536"],
    ),
    "chain of constants": (lambda: shape_from(600, "Abs (@)"), ["'bad'", "chain of", "500"]),
    "vast reduction": (
        lambda: shape_from(
            0, "", number("size", [2**40]) + "c0 = ConstantOfShape <value = int64[1] {4}> (size)"
        ),
        ["'bad'", "1048576"],
    ),
    "tile": (lambda: graph(number("n", [2**62]) + "[bad] y = Tile (x, n)"), ["'bad'", "2^44"]),
    "new dimensions": (
        lambda: graph(number("axes", list(range(60_000))) + "[bad] y = Unsqueeze (x, axes)"),
        ["'bad'", "60001", "16"],
    ),
    "resize": (
        lambda: graph(
            number("size", [2**20])
            + '[bad] y = Resize <mode = "cubic", antialias = 1> (x, "", "", size)',
            f"float[{2**28}] x",
        ),
        ["'bad'", 2**20, 2**22],
    ),
    "einsum": (
        lambda: graph(
            f'[bad] y = Einsum <equation = "{",".join("i" * DEEP)}"> ({",".join("x" * DEEP)})'
        ),
        ["'bad'", DEEP, "64"],
    ),
    "order": (lambda: gradients(13), ["'order13'", "order 13", "12"]),
    "gradients before their values": (lambda: gradients(40, reverse=True), ["within 12 other"]),
    "device groups": (lambda: on_devices(65536, 60_000, 60_000), ["'bad'", "65536"]),
}
SLOW_ONNX = {
    "doubling graphs": (
        lambda: graph(
            "y = local.f40 <g = first () => (x) {}> (x)",
            functions=calls(40, f"b = PREVIOUS {PASS_ON} (a)", attributes="<g>"),
        ),
        ["1.0 GiB", "inlined"],
    ),
    "nested loops": (lambda: loops(4, 10_000), ["'loop0'", "131072 rounds"]),
    "ops": (
        lambda: loops(1, 10_000, "[bad] v0 = Sum (" + ", ".join(["u0"] * 200) + ")"),
        ["'bad'", "1048576 ops"],
    ),
    "costly constant": (lambda: shape_from(400, "Abs (@)"), ["'bad'", "1048576"]),
}


@pytest.mark.parametrize("fault", [*BAD_ONNX, *(pytest.param(f, marks=full) for f in SLOW_ONNX)])
def test_onnx(capped, fault):
    make, mentions = (BAD_ONNX | SLOW_ONNX)[fault]
    model, path = make(), capped.folder / "model.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    capped.refuses(path, *mentions)


def test_external_data_is_no_pipe(capped):
    model = graph("y = Add (x, w)")
    weight = model.graph.initializer.add(name="w", dims=[4], data_type=1, data_location=1)
    weight.external_data.add(key="location", value="pipe")
    os.mkfifo(capped.folder / "pipe")
    (capped.folder / "model.onnx").write_bytes(model.SerializeToString())
    capped.refuses("model.onnx", "'w'", "pipe")


@pytest.mark.parametrize(
    "make",
    [
        lambda: graph(f'["{"/a" * DEEP}"] y = Neg (x)'),
        pytest.param(lambda: on_devices(55440, 1, 55439), marks=full),
        pytest.param(
            lambda: graph(
                "v0 = Neg (x) "
                + " ".join(f"v{i + 1} = Tanh (v{i})" for i in range(DEEP))
                + f" y = Neg (v{DEEP})"
            ),
            marks=full,
        ),
    ],
    ids=["path of layers", "many devices", "chain of nodes"],
)
def test_long_models_import(capped, make):
    onnx.save(make(), capped.folder / "model.onnx")
    capped.tool("dist-import", "model.onnx", "-o", "model.mlir")
    assert "nn.neg" in (capped.folder / "model.mlir").read_text()


BAD_PADDLE = {
    "brackets": (lambda: "[" * 50_000_000, ["byte 256", "256"]),
    "doubling lists": (
        lambda: paddle_model(*(paddle_op("0.combine", [i, i], i + 1) for i in range(1, 60))),
        ["op 17", "65536"],
    ),
    "pieces": (
        lambda: paddle_model(paddle_op("1.unbind", [1], 2), shape=[2**40]),
        ["op 1 (unbind)", 2**40, "65536"],
    ),
    "chain within one op": (
        lambda: paddle_model(
            paddle_op("1.full", [], 2, [1], shape=[1], value=0),
            paddle_op("0.combine", [2] * 60_000, 3),
            paddle_op("1.add_n", [3], 4, [1]),
            paddle_op("1.reshape", [1, 4], 5, [4]),
        ),
        ["op 4 (reshape)", "59999", "500"],
    ),
}


@pytest.mark.parametrize("fault", BAD_PADDLE)
def test_paddle(capped, fault):
    text, mentions = BAD_PADDLE[fault]
    model = capped.write("model", ".json", text())
    capped.refuses(model, model.name, *mentions)


@pytest.mark.parametrize("suffix", [".pdiparams", ".pdiparams.info"])
def test_paddles_files_stay_in_their_folder(capped, suffix):
    stored = ROOT / "tests/e2e/paddle_files/v2"
    folder = shutil.copytree(stored, capped.folder / "model")
    shutil.move(folder / f"small{suffix}", capped.folder)
    (folder / f"small{suffix}").symlink_to(f"../small{suffix}")
    capped.refuses(folder / "small.pdmodel", f"small{suffix}", "leads out")
