"""What PyTorch's functions export to, trained against PyTorch itself."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as fn

import oracle
from cases import Case
from oracle import Optimizer

BATCH, LENGTH, WIDTH = 4, 6, 8
SGD = Optimizer("sgd", lr=0.5)


def heads(h):
    return h.view(BATCH, LENGTH, 2, -1).transpose(1, 2)


def attention(h, **options):
    return fn.scaled_dot_product_attention(heads(h), heads(h.cos()), heads(h.flip(2)), **options)


def attention_by_hand(h, hidden):
    scores = heads(h) @ heads(h.cos()).transpose(-2, -1) / 2
    later = torch.ones(LENGTH, LENGTH).tril() == 0
    return scores.masked_fill(later, hidden).softmax(-1) @ heads(h.flip(2))


def layer_norm_by_hand(h):
    mean = h.mean(-1, keepdim=True)
    return (h - mean) / torch.sqrt((h - mean).pow(2).mean(-1, keepdim=True) + 1e-3)


def assigned(h):
    result = h.clone()
    result[:, 1:3] = h[:, 4:].sin()
    result[..., 0] = 2
    return result


def with_ignored(y):
    return y.where(y != 3, -100)


def class_weights(h):
    return torch.arange(1, WIDTH + 1).to(h.dtype)


# Each function takes h, [BATCH, LENGTH, WIDTH], and labels y below WIDTH, [BATCH, LENGTH].
FAMILIES = {
    "activations": {
        "celu": lambda h, y: fn.celu(h, 2.0),
        "elu": lambda h, y: fn.elu(h * 100, 0.5) / 100,
        "gelu": lambda h, y: fn.gelu(h),
        "glu": lambda h, y: fn.glu(h),
        "hardsigmoid": lambda h, y: fn.hardsigmoid(3 * h),
        "hardswish": lambda h, y: fn.hardswish(3 * h),
        "hardtanh": lambda h, y: fn.hardtanh(h),
        "leaky_relu": lambda h, y: fn.leaky_relu(h, 0.25),
        "log_sigmoid": lambda h, y: fn.logsigmoid(h),
        "log_softmax": lambda h, y: h.log_softmax(1),
        "mish": lambda h, y: fn.mish(h),
        "prelu": lambda h, y: fn.prelu(h, h[0, :, 0]),
        "selu": lambda h, y: fn.selu(h),
        "silu": lambda h, y: fn.silu(h),
        "softmax": lambda h, y: h.softmax(0),
        "softplus": lambda h, y: fn.softplus(h * 100) / 100,
        "softsign": lambda h, y: fn.softsign(h),
    },
    "arithmetic": {
        "acos": lambda h, y: (h.tanh() * 0.75).acos(),
        "acosh": lambda h, y: (h * h + 2).acosh(),
        "asinh": lambda h, y: h.asinh(),
        "atan": lambda h, y: h.atan(),
        "atanh": lambda h, y: (h.sin() / 2).atanh(),
        "clamp": lambda h, y: h.clamp(-0.5, 0.75),
        "detach": lambda h, y: h * h.sin().detach(),
        "fmod": lambda h, y: h * torch.fmod(y - 4, 3).unsqueeze(-1),
        "hyperbolic": lambda h, y: (h / 2).sinh() + (h / 4).cosh(),
        "logic": lambda h, y: h.where((h > 0) ^ (h.abs() <= 1) | (h < -2), h * 2),
        "maximum": lambda h, y: torch.maximum(h, h.flip(1)) + torch.minimum(h, h.cos()),
        "power": lambda h, y: (h.abs() + 1) ** h.tanh() + h**4 / 64,
        "remainder": lambda h, y: h * ((y - 4) % 3).unsqueeze(-1),
        "rounding": lambda h, y: h * (h.round() + h.ceil() - h.floor() - h.trunc()),
        "tan": lambda h, y: h.tanh().tan(),
    },
    "reductions": {
        "amax": lambda h, y: h.amax((0, 2)),
        "any": lambda h, y: h * (h > 1).any(-1, keepdim=True),
        "argmin": lambda h, y: h * h.argmin(1, keepdim=True) / LENGTH,
        "cumsum": lambda h, y: h.cumsum(1),
        "l1": lambda h, y: h.norm(1, dim=1) / LENGTH,
        "logsumexp": lambda h, y: (h * 100).logsumexp(-1) / 100,
        "min": lambda h, y: h.min(1).values,
        "normalize": lambda h, y: fn.normalize(h, dim=-1),
        "prod": lambda h, y: (1 + h / 8).prod(1),
        "std": lambda h, y: h.std(-1),
        "topk": lambda h, y: h.topk(3, dim=1).values,
    },
    "movement": {
        "assigned": lambda h, y: assigned(h),
        "chunk": lambda h, y: math.prod(h.chunk(2, -1)),
        "embedding": lambda h, y: fn.embedding(y, h[0].T, padding_idx=3),
        "gather": lambda h, y: h.gather(2, y[:, :4].unsqueeze(-1)),
        "index": lambda h, y: h[:, y[0] % LENGTH - 2],
        "index_pairs": lambda h, y: h[y % BATCH, y % LENGTH],
        "last_token": lambda h, y: h[torch.arange(BATCH), y[:, 0] % LENGTH],
        "one_hot": lambda h, y: h * fn.one_hot(y, WIDTH),
        "pad": lambda h, y: fn.pad(h, (1, -2, 0, 3), value=0.5),
        "reflect": lambda h, y: fn.pad(h, (2, 3), mode="reflect"),
        "repeat": lambda h, y: h.repeat(1, 2, 3),
        "replicate": lambda h, y: fn.pad(h, (2, 3), mode="replicate"),
        "roll": lambda h, y: h.roll(2, 1),
        "scatter_add": lambda h, y: h.scatter_add(2, y.unsqueeze(-1), h[..., :1].cos()),
        "select": lambda h, y: h[:, -1, 1::3],
        "split": lambda h, y: torch.cat(h.split([1, 5, 2], -1)[::-1], -1),
        "stack": lambda h, y: torch.stack(h.unbind(1)[::2], -1),
        "triu": lambda h, y: h.triu(1) + h.tril(-2),
    },
    "products": {
        "broadcast": lambda h, y: h.unsqueeze(1) @ h.transpose(1, 2) / WIDTH,
        "chain": lambda h, y: torch.einsum("bti,bsi,bsj->bjt", h, h.cos(), h.sin()) / WIDTH,
        "diagonal": lambda h, y: torch.einsum("...ii->...i", h[..., :LENGTH]),
        "outer": lambda h, y: torch.einsum("bi,bj->bij", h[:, 0], h[:, 1]),
        "scaled": lambda h, y: torch.addmm(h[0, :, :1], h[1], h[2].T, beta=2, alpha=0.25),
        "vector": lambda h, y: h @ h[0, 0] + h[1, 1] @ h.transpose(1, 2),
    },
    "composites": {
        "attention": lambda h, y: attention(h),
        "attention_bias": lambda h, y: attention(h, attn_mask=h[0, :, :LENGTH], scale=0.25),
        "attention_by_hand": lambda h, y: attention_by_hand(h, -math.inf),
        "attention_causal": lambda h, y: attention(h, is_causal=True),
        "attention_leaky": lambda h, y: attention_by_hand(h, -1),
        "attention_padded": lambda h, y: attention(h, attn_mask=(y >= y[:, :1])[:, None, None]),
        "gelu_by_hand": lambda h, y: h * 0.5 * (1 + torch.erf(h / math.sqrt(2))),
        "group_norm": lambda h, y: fn.group_norm(h, 2, h[0, :, 0], h[1, :, 1]),
        "layer_norm": lambda h, y: fn.layer_norm(h, (LENGTH, WIDTH)),
        "layer_norm_by_hand": lambda h, y: layer_norm_by_hand(h),
        "rms_norm": lambda h, y: fn.rms_norm(h, (WIDTH,), h[0, 0], 1e-3),
    },
    "losses": {
        "binary": lambda h, y: fn.binary_cross_entropy_with_logits(h[..., 0], (y % 2).to(h.dtype)),
        "each": lambda h, y: fn.cross_entropy(h.transpose(1, 2), with_ignored(y), reduction="none"),
        "huber": lambda h, y: fn.smooth_l1_loss(h, h.flip(2)),
        "nll": lambda h, y: fn.nll_loss(h.log_softmax(-1).flatten(0, 1), with_ignored(y).flatten()),
        "nll_of_scores": lambda h, y: fn.nll_loss(h.transpose(1, 2), y, ignore_index=1),
        "picked": lambda h, y: h.log_softmax(-1).gather(-1, y.unsqueeze(-1)),
        "smoothed": lambda h, y: fn.cross_entropy(
            h.mT, with_ignored(y), class_weights(h), label_smoothing=0.25
        ),
        "sum": lambda h, y: fn.cross_entropy(h[:, 0], y[:, 0], reduction="sum") / BATCH,
        "weighted": lambda h, y: fn.cross_entropy(h.mT, with_ignored(y), class_weights(h)),
    },
}


class Layers(nn.Module):
    """Gives each function a parameter of its name, whose update shows its value and gradient."""

    def __init__(self, functions):
        super().__init__()
        self.functions = functions
        self.shifts = nn.ParameterDict(
            {f"of_{name}": torch.randn(LENGTH, WIDTH) / 4 for name in functions}
        )

    def forward(self, x, y):
        loss = 0
        for name, function in self.functions.items():
            result = function(x + self.shifts[f"of_{name}"], y)
            target = torch.arange(result.numel()).view(result.shape) % 5 - 1
            loss = loss + (result - target).square().mean()
        return loss


@pytest.mark.parametrize(
    ("family", "opset"), [*((family, 20) for family in FAMILIES), ("composites", 23)]
)
def test_layers_train_as_in_pytorch(workspace, family, opset):
    torch.manual_seed(0)
    batch = {
        "x": torch.randn(BATCH, LENGTH, WIDTH).numpy(),
        "y": torch.randint(WIDTH, (BATCH, LENGTH)).numpy(),
    }
    case = Case(Layers(FAMILIES[family]), [batch], "")
    case.export(workspace.new_path(family, ".onnx"), opset=opset)
    reference = case.reference(SGD)
    for mesh in ("", "dp=2"):
        run = workspace.train(workspace.compile(case.onnx, case.plan(mesh, SGD)), batch, steps=1)
        oracle.assert_parameters_match(run, reference)
        oracle.assert_metrics_match(run, reference)


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_layers_train_in_float64(workspace, family):
    torch.manual_seed(0)
    batch = {
        "x": torch.randn(BATCH, LENGTH, WIDTH).double().numpy(),
        "y": torch.randint(WIDTH, (BATCH, LENGTH)).numpy(),
    }
    case = Case(Layers(FAMILIES[family]).double(), [batch], "")
    case.export(workspace.new_path(family, ".onnx"))
    run = workspace.train(workspace.compile(case.onnx, case.plan("dp=2", SGD)), batch, steps=1)
    for name, expected in case.reference(SGD).parameters.items():
        # ONNX stores attributes, such as a slope or an epsilon, in float32.
        np.testing.assert_allclose(
            run.parameters[name], expected, 0, 1e-8, err_msg=name, strict=True
        )
