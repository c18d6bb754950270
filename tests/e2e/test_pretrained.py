"""Fine-tunes published models, which are downloaded from the Hugging Face hub."""

import shutil

import pytest
import torch
import transformers
from torch import nn

import hub_models
import oracle
from cases import Case
from hub_models import ARCHITECTURES
from oracle import Optimizer

NAME = "distilbert/distilgpt2"
# GPT-2 stores a linear layer's weight as [in, out].
SPLIT_MLPS = """
shard { match: "*.mlp.c_fc.weight"    spec: "_, tp" }
shard { match: "*.mlp.c_proj.weight"  spec: "tp, _" }
"""
# PyTorch's own float32 run matches only near this rate: a third of it gives updates that are lost
# in the weights' rounding, and a much larger one diverges. Under AdamW it does not match.
OPTIMIZER = Optimizer("sgd", lr=1.5e-3, momentum=0.9)
TEXT = (
    "A person writes a model for one device and marks how a few of its tensors are split. "
    "The compiler works out the rest, and writes one program for each kind of rank. "
    "Whatever the layout, the losses and the weights are those of the single device. "
    "A layout changes only how long a step takes and how much memory it needs. "
    "When something cannot be compiled correctly, the compiler says where and why, "
    "and it leaves no file behind that could be mistaken for a finished program."
)


class WithLoss(nn.Module):
    def __init__(self, language_model):
        super().__init__()
        self.model = language_model

    def forward(self, x):
        if self.model.dtype == torch.float32:
            return self.model(input_ids=x, labels=x, use_cache=False).loss
        # The library's own loss rounds to float32, which the oracle must not.
        logits = self.model(input_ids=x, use_cache=False).logits
        return nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), x[:, 1:].flatten())


def distilgpt2():
    module = WithLoss(transformers.AutoModelForCausalLM.from_pretrained(NAME)).eval()
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(NAME)(TEXT).input_ids)
    batches = [{"x": rows.numpy()} for rows in tokens[: 3 * 2 * 16].view(3, 2, 16)]
    return Case(module, batches, SPLIT_MLPS)


@pytest.mark.full
def test_distilgpt2_fine_tunes_with_split_mlps(workspace):
    case = distilgpt2().export(workspace.folder / "distilgpt2.onnx")
    program = workspace.compile(case.onnx, case.plan("tp=2", OPTIMIZER))
    run = workspace.train(program, case.data, steps=3)
    oracle.assert_matches(run, case.reference(OPTIMIZER))


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "opset", "mesh"),
    [
        ("gpt2", 20, "pp=2, tp=2"),
        ("bert", 20, "dp=2, tp=2"),
        ("t5", 20, "dp=2, tp=2"),
        ("vit", 20, "pp=2, tp=2"),
        ("resnet", 20, "dp=2, tp=2"),
        ("llama", 20, "pp=2, tp=2"),
        ("llama", 23, "dp=2, tp=2"),
    ],
)
def test_published_weights_take_pytorchs_step(workspace, name, opset, mesh):
    architecture = ARCHITECTURES[name]
    case = architecture.case(architecture.pretrained(), steps=1, batch=2)
    hub_models.export(case, workspace.folder / "model.onnx", optimize=False, opset_version=opset)
    # An update must stand well above the weights' rounding, and T5's embedding is in the hundreds.
    sgd = Optimizer("sgd", lr=0.3 if name == "t5" else 0.01)
    reference = case.reference(sgd)
    stages = 'pipeline { axis: "pp" micro_batches: 2 }' if "pp" in mesh else ""
    for plan in (case.plan("", sgd), case.plan(mesh, sgd) + stages):
        run = workspace.train(workspace.compile(case.onnx, plan), case.data, steps=1)
        oracle.assert_matches(run, reference)
    shutil.rmtree(workspace.folder)  # Several gigabytes.
