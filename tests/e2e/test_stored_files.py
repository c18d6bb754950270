"""Files of each format's version keep working. Add files, and never write these again."""

import platform

import pytest
import torch
from torch import nn

import oracle
from harness import ROOT

STORED = ROOT / "tests" / "runtime" / "data"


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.up, self.down = nn.Linear(32, 96), nn.Linear(32, 2400), nn.Linear(2400, 1)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.down(self.up(mixed.transpose(1, 2).flatten(2)).tanh()).square().mean()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="its kernels are for x86-64")
def test_a_program_of_version_3_trains_as_pytorch_does(workspace):
    """It has kernels, attention, epilogues and a shared-out update, for dp=2, and no weights."""
    torch.manual_seed(0)
    module, batch = Attending(), {"x": torch.randn(4, 24, 32).numpy()}
    reference = oracle.train(module, [batch] * 3, oracle.Optimizer("sgd", 0.01, momentum=0.9))
    weights = workspace.write_tensors(module.state_dict())
    run = workspace.train(STORED / "v3" / "program", batch, "--load", weights, steps=3)
    oracle.assert_matches(run, reference)


def test_a_cluster_of_version_1_is_read_whole(workspace):
    path = STORED / "v1" / "cluster.txtpb"
    assert workspace.tool("dist-compile", "--show-cluster", "--cluster", path) == path.read_text()
