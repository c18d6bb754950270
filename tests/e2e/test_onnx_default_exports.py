"""Exports with the default settings train as PyTorch does, or are refused with the remedy."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as fn

import hub_models
import oracle
from cases import LOSS, OPTIMIZERS, Case, gpt

SGD = OPTIMIZERS["sgd"]
STEPS = 2
REMEDY = "dynamo=True, optimize=False"
EXPORTERS = {"current": {}, "older": {"dynamo": False}}


class Fresh(nn.Module):
    """Its norms are equal, its biases zero, its layers copies, and its head is its embedding."""

    def __init__(self, records_calls):
        super().__init__()
        self.records_calls = records_calls
        self.table = nn.Embedding(10, 4, padding_idx=1 if records_calls else None)
        layers = [nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4), nn.Tanh()) for _ in range(2)]
        self.trunk = nn.ModuleDict({"layers": nn.ModuleList(layers)})
        layers[1].load_state_dict(layers[0].state_dict())
        self.plain = nn.Linear(4, 4, bias=False)
        self.flat = nn.Linear(4, 4)
        self.mix = nn.Conv1d(3, 3, 1)
        self.gain = nn.Parameter(torch.ones(4))
        self.head = nn.Linear(4, 10, bias=False)
        self.head.weight = self.table.weight
        for module in (layers[0][1], layers[1][1], self.flat, self.mix):
            nn.init.zeros_(module.bias)
        if records_calls:
            self.groups = nn.Sequential(nn.GroupNorm(3, 3), nn.GroupNorm(1, 3))
            self.bare = nn.LayerNorm(4, elementwise_affine=False)
            self.turned = nn.Parameter(torch.randn(4, 4))
            self.token = nn.Parameter(torch.randn(1, 1, 4))
            self.by_row = nn.Parameter(torch.randn(3))

    def forward(self, x):
        h = self.table(x)
        for layer in self.trunk.layers:
            h = h + layer(h)
        h = self.mix(self.plain(self.plain(h).sin())) * self.gain
        h = h + self.flat(h.flatten(0, 1)).view_as(h)
        if self.records_calls:
            h = h + self.groups(h) + self.bare(h) @ self.turned.T + self.token.expand(2, 3, 4)
            h = h * self.by_row.view(1, 3, 1) + h * h.detach() + h.detach().cos() + torch.ones(4)
        return fn.cross_entropy(self.head(h).flatten(0, 1), x.flip(0).flatten())


def train(workspace, case, plan=""):
    program = workspace.compile(case.onnx, LOSS + SGD.plan() + plan)
    return workspace.train(program, case.data, steps=STEPS)


def refuse_training(workspace, case, *mentions):
    plan = workspace.write_plan(LOSS + SGD.plan())
    arguments = (case.onnx, "--plan", plan, "-o", "program")
    return workspace.refused("dist-compile", *arguments, mentions=[REMEDY, *mentions])


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_merged_transposed_and_untied_weights_are_recovered(workspace, exporter):
    torch.manual_seed(0)
    batches = [{"x": np.int64([[1, 2, 7], [9, 1, step]])} for step in range(STEPS)]
    case = Case(Fresh(records_calls=exporter == "current").eval(), batches, "")
    hub_models.export(case, workspace.new_path("fresh", ".onnx"), **EXPORTERS[exporter])
    stored = {tensor.name for tensor in onnx.load(case.onnx).graph.initializer}
    assert not stored & {"trunk.layers.1.0.weight", "plain.weight"}

    # A plan names a weight, and its dimensions, as PyTorch does.
    run = train(workspace, case, 'mesh: "tp=2" shard { match: "trunk.*.1.weight" spec: "tp, _" }')
    reference = case.reference(SGD)
    oracle.assert_matches(run, reference)
    assert run.parameters.keys() <= reference.aliases.keys()
    assert REMEDY in workspace.warnings("dist-import", case.onnx, "-o", "fresh.mlir")


@pytest.mark.parametrize(
    ("length", "exporter"),
    [
        (6, "current"),
        pytest.param(6, "older", marks=pytest.mark.full),
        # The exporter folds no table of over 8192 elements.
        pytest.param(520, "current", marks=pytest.mark.full),
    ],
)
def test_the_default_export_of_gpt(workspace, length, exporter):
    torch.manual_seed(0)
    case = gpt(layers=2, width=16, heads=2, vocabulary=23, batch=2, length=length)
    case.module.eval()
    hub_models.export(case, workspace.new_path("gpt", ".onnx"), **EXPORTERS[exporter])
    if length > 6:
        oracle.assert_matches(train(workspace, case), case.reference(SGD, STEPS))
        return
    if exporter == "older":
        refuse_training(workspace, case, "onnx::Add")
        return
    refuse_training(workspace, case, "folded 'pos.weight'", 'freeze: "pos.weight"')
    run = train(workspace, case, 'freeze: "pos*"')
    reference = case.reference(SGD, STEPS, freeze=["pos*"])
    del reference.parameters["pos.weight"]
    oracle.assert_matches(run, reference)

    # The refusal outlives dist-import, and concerns training only.
    workspace.tool("dist-import", case.onnx, "-o", "gpt.mlir")
    case.onnx = workspace.folder / "gpt.mlir"
    refuse_training(workspace, case, "pos.weight")
    forward = workspace.run(workspace.compile(case.onnx), case.data)
    oracle.assert_losses_match(forward.losses, reference.losses[:1])
    assert train(workspace, case, "train_as_exported: true").losses[1] != run.losses[1]


class Damaged(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(3, 3, 1), nn.BatchNorm1d(3))
        self.twins = nn.ModuleList(nn.LayerNorm(4) for _ in range(2))
        self.factor = nn.Parameter(torch.tensor(1.0))
        self.logarithm = nn.Parameter(torch.randn(4))

    def forward(self, x):
        h = self.body(x) * self.factor * self.logarithm.exp()
        return (self.twins[0](h) * self.twins[1](h).sin()).sum()


def test_each_parameter_that_is_lost_is_named(workspace):
    case = Case(Damaged().eval(), [{"x": torch.randn(2, 3, 4).numpy()}], "")
    hub_models.export(case, workspace.new_path("damaged", ".onnx"))
    lost = {"body*": "batch norm", "factor": "'factor'", "logarithm": "'logarithm'"}
    lost["twins*"] = "'twins.1.weight'"
    for pattern, mention in lost.items():
        others = "".join(f'freeze: "{other}" ' for other in lost if other != pattern)
        arguments = (
            case.onnx,
            "--plan",
            workspace.write_plan(others + SGD.plan()),
            "-o",
            "program",
        )
        workspace.refused("dist-compile", *arguments, mentions=[REMEDY, mention])


class Splitting(nn.Module):
    """The optimizer makes a Split of each chunk(), and records no call for it."""

    def __init__(self):
        super().__init__()
        self.pair = nn.Parameter(torch.randn(2, 4))
        # Their biases are zeros, and so are merged.
        self.own, self.cross = (nn.MultiheadAttention(4, 2) for _ in range(2))
        self.turned = nn.Parameter(torch.randn(4, 2))

    def forward(self, x):
        (a, b), (c, d) = self.pair.chunk(2), self.turned.T.chunk(2)
        h = x * a + b
        h, memory = self.own(h, h, h)[0] + h, x.sin() * c + d
        return (self.cross(h, memory, memory)[0] - x).square().mean()


def test_parameters_that_are_split_are_trained(workspace):
    torch.manual_seed(0)
    batches = [{"x": torch.randn(3, 2, 4).numpy()} for _ in range(STEPS)]
    case = Case(Splitting().eval(), batches, "")
    hub_models.export(case, workspace.new_path("splitting", ".onnx"))
    run = train(workspace, case)
    assert run.parameters.keys() == case.module.state_dict().keys()
    oracle.assert_matches(run, case.reference(SGD))

    # If the records would make a constant of a parameter, it is reported.
    model = onnx.load(case.onnx)
    split = next(node for node in model.graph.node if "pair" in node.input)
    call = (
        "%split = call_function[target=torch.ops.aten.split.Tensor](args = (%ones,), kwargs = {})"
    )
    split.metadata_props.add(key="pkg.torch.onnx.fx_node", value=call)
    onnx.save(model, case.onnx)
    refuse_training(workspace, case, "what reads 'pair'")


class Attending(nn.Module):
    def forward(self, x):
        return fn.scaled_dot_product_attention(x, x.sin(), x, dropout_p=0.25).sum()


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_attention_keeps_its_dropout(workspace, exporter):
    case = Case(Attending().eval(), [{"x": torch.randn(1, 2, 3, 4).numpy()}], "")
    hub_models.export(case, workspace.new_path("attending", ".onnx"), **EXPORTERS[exporter])
    text = workspace.tool("dist-import", case.onnx, "-o", "/dev/stdout")
    assert "rate 2.5" in text


class DroppingTwice(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.drop = nn.Linear(1, 1), nn.Dropout(0.5)

    def forward(self, x):
        return self.drop(self.linear(self.drop(x)))


def test_training_tells_of_dropout_that_the_export_turned_off(workspace):
    case = Case(DroppingTwice().eval(), [{"x": np.float32([[1]])}], "")
    hub_models.export(case, workspace.new_path("dropping", ".onnx"), optimize=False)
    assert not workspace.warnings("dist-compile", case.onnx, "-o", "program")
    flags = ("--plan", workspace.write_plan(SGD.plan()), "-o", "program")
    note = workspace.warnings("dist-compile", case.onnx, *flags)
    assert "model.train()" in note
    assert "the dropout of 'drop' is off" in note


@pytest.mark.parametrize("name", ["val_7", "head"])
def test_a_transposed_embedding_in_a_file_with_no_metadata(workspace, name):
    table = np.random.default_rng(0).normal(size=(10, 4)).astype(np.float32)
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 20]> main (int64[3] x) => (float loss) {{
            rows = Gather (table, x)
            logits = MatMul (rows, {name})
            loss = SoftmaxCrossEntropyLoss (logits, x)
        }}"""
    )
    for label, value in (("table", table), (name, table.T)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, label))
    path = workspace.new_path("model", ".onnx")
    onnx.save(model, path)
    warnings = workspace.warnings("dist-import", path, "-o", "model.mlir")
    if name == "head":
        assert "'head' is the transpose of 'table'" in warnings
        return
    x, weight = torch.tensor([1, 4, 4]), torch.tensor(table, requires_grad=True)
    fn.cross_entropy(weight[x] @ weight.T, x).backward()
    run = workspace.train(workspace.compile(path, SGD.plan()), {"x": x.numpy()}, steps=1)
    assert run.parameters.keys() == {"table"}
    oracle.assert_close(
        run.parameters["table"] - table, -SGD.lr * weight.grad.numpy(), "the update"
    )
