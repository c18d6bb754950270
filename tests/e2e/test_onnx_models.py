"""Small configurations of Hugging Face's architectures, exported in the ways that people do."""

import re
from collections import Counter

import pytest
import torch

import hub_models
import models
import oracle
from cases import OPTIMIZERS
from hub_models import ARCHITECTURES, padded_tokens

SGD = OPTIMIZERS["sgd"]
STEPS = 2
PIPELINE = 'pipeline { axis: "pp" micro_batches: 2 }\n'
full = pytest.mark.full


def assert_trains(workspace, case, *meshes, more="", reference=None):
    reference = reference or case.reference(SGD)
    for mesh in meshes:
        plan = case.plan(mesh, SGD) + (PIPELINE if "pp" in mesh else "") + more
        run = workspace.train(workspace.compile(case.onnx, plan), case.data, steps=STEPS)
        oracle.assert_matches(run, reference)


def exported(workspace, name, *, changes=None, make_batch=None, trains=False, **options):
    architecture = ARCHITECTURES[name]
    model = architecture.small(**(changes or {})).train(trains)
    case = architecture.case(model, STEPS, make_batch=make_batch)
    return hub_models.export(case, workspace.new_path(name, ".onnx"), **options)


GPT2_OPS = {"attention": 2, "causal": 2, "gelu_tanh": 2, "layer_norm": 5}
LLAMA_OPS = {"attention": 2, "rms_norm": 5}
EAGER = {"changes": {"attn_implementation": "eager"}}


def model(name, ops, mesh="dp=2, tp=2", marks=(), **options):
    return pytest.param(name, ops, mesh, options, marks=marks, id="-".join([name, *options]))


@pytest.mark.parametrize(
    ("name", "ops", "mesh", "options"),
    [
        model("gpt2", GPT2_OPS, "pp=2, tp=2"),
        model("bert", {"attention": 2, "gelu": 3, "layer_norm": 6}),
        model("t5", {"attention": 1, "softmax": 2, "rms_norm": 7}),
        model("vit", {"attention": 2, "gelu": 2, "layer_norm": 5}, "pp=2, dp=2"),
        model("resnet", {}, trains=True),
        model("llama", LLAMA_OPS, make_batch=padded_tokens, opset_version=23),
        model("llama", {**LLAMA_OPS, "causal": 2}, marks=full),
        model("llama", LLAMA_OPS, marks=full, make_batch=padded_tokens, **EAGER),
        model("gpt2", GPT2_OPS, marks=full, opset_version=18, **EAGER),
        model("resnet", {}, "pp=2, dp=2", marks=full),
    ],
)
def test_model_is_recognized_and_trains(workspace, name, ops, mesh, options):
    case = exported(workspace, name, optimize=False, **options)
    assert not workspace.warnings("dist-import", case.onnx, "-o", "model.mlir")
    pattern = r"(?:= nn\.| (?=causal))(attention|causal|softmax|\w+_norm|gelu\w*|erf|tanh)\b"
    assert Counter(re.findall(pattern, (workspace.folder / "model.mlir").read_text())) == ops
    assert_trains(workspace, case, mesh)


@full
@pytest.mark.parametrize("name", ["gpt2", "llama", "resnet"])
def test_on_the_gpu(gpu, name):
    case = exported(gpu, name, trains=True, optimize=False)
    assert_trains(gpu, case, "dp=2")


# A table of up to 8192 elements that is read at fixed positions would be folded, and lost.
LONG = {"max_position_embeddings": 300}


@full
@pytest.mark.parametrize(
    ("name", "changes", "opset"),
    [("gpt2", LONG, 20), ("vit", {"qkv_bias": False}, 20), ("llama", {}, 20), ("llama", {}, 23)],
)
def test_the_default_export_of_a_fresh_model(workspace, name, changes, opset):
    architecture = ARCHITECTURES[name]
    case = architecture.case(architecture.small(noise=0, **changes), STEPS)
    hub_models.export(case, workspace.new_path(name, ".onnx"), opset_version=opset)
    reference = case.reference(SGD)
    run = workspace.train(
        workspace.compile(case.onnx, case.plan("tp=2", SGD)), case.data, steps=STEPS
    )
    oracle.assert_matches(run, reference)


@full
@pytest.mark.parametrize(
    ("name", "mention"),
    [
        ("bert", "token_type_embeddings"),
        ("t5", "relative_attention_bias"),
        ("resnet", "batch norm"),
    ],
)
def test_a_default_export_that_lost_parameters_is_refused(workspace, name, mention):
    case = exported(workspace, name)
    flags = ("--plan", workspace.write_plan(case.plan("", SGD)), "-o", "program")
    workspace.refused("dist-compile", case.onnx, *flags, mentions=[mention, "optimize=False"])


@full
@pytest.mark.parametrize("name", ["gpt2", "vit", "resnet"])
def test_the_older_exporter(workspace, name):
    mode = torch.onnx.TrainingMode.PRESERVE
    case = exported(workspace, name, trains=name == "resnet", dynamo=False, training=mode)
    assert_trains(workspace, case, "dp=2, tp=2")


@full
@pytest.mark.parametrize(("name", "optimize"), [("gpt2", True), ("bert", False), ("llama", True)])
def test_symbolic_shapes_take_other_sizes(workspace, name, optimize):
    free = {0: "batch", 1: "length"}
    options = {"dynamic_shapes": ((free,) * 3,), "optimize": optimize}
    traced = exported(workspace, name, make_batch=padded_tokens, **options)
    case = ARCHITECTURES[name].case(traced.module.model, STEPS, 3, 11, padded_tokens)
    case.onnx = traced.onnx
    assert_trains(workspace, case, "dp=2", more='input { name: "input_ids" shape: [3, 11] }')


class WithCache(hub_models.WithLoss):
    """Has no loss, and returns its keys and values as exports for generation do."""

    def forward(self, tokens):
        result = self.model(input_ids=tokens, use_cache=True)
        layers = result.past_key_values.layers
        return result.logits, *(x for layer in layers for x in (layer.keys, layer.values))


@full
def test_a_loss_from_the_plan_beside_a_cache(workspace):
    architecture = ARCHITECTURES["llama"]
    case = architecture.case(architecture.small(), STEPS)
    reference = case.reference(SGD, freeze=["*.layers.0.*"])
    del reference.outputs["loss"]
    tokens = torch.from_numpy(case.batches[0]["input_ids"])
    path, module = workspace.new_path("cached", ".onnx"), WithCache(case.module.model, []).eval()
    models.export(module, {"input_ids": tokens}, path, outputs=("logits", "keys"))
    plan = 'loss { cross_entropy { prediction: "logits" label: "next" } } freeze: "*.layers.0.*"'
    data = {"input_ids": case.data["input_ids"], "next": case.data["labels"].copy()}
    data["next"][:, :-1], data["next"][:, -1] = case.data["labels"][:, 1:], -100
    run = workspace.train(workspace.compile(path, plan + SGD.plan()), data, steps=STEPS)
    oracle.assert_matches(run, reference)
    assert run.outputs["keys"].shape == (4, 2, 8, 8)
