"""Hugging Face's GPT-2 and ResNet-50, as they are fine-tuned."""

from __future__ import annotations

import sys
from typing import Any

import transformers
from torch import Tensor, nn

from bench.workloads import GPT2_SIZES, Workload

PUBLISHED = {"gpt2": "openai-community/gpt2", "resnet": "microsoft/resnet-50"}
IMAGE_CLASSES = 1000


class WithLoss(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, y: Tensor) -> Any:
        return self.model(x, labels=y).loss


def make_module(workload: Workload) -> WithLoss:
    """With random weights."""
    sizes = workload.sizes
    if workload.model == "gpt2":
        config = transformers.GPT2Config(
            vocab_size=sizes["vocabulary"],
            n_embd=sizes["width"],
            n_layer=sizes["layers"],
            n_head=sizes["heads"],
            bos_token_id=0,
            eos_token_id=0,
            use_cache=False,
        )
        model = transformers.GPT2LMHeadModel(config)
        model.loss_type = "ForCausalLM"  # The default, which it would otherwise warn of.
        return WithLoss(model)
    config = transformers.ResNetConfig(num_labels=IMAGE_CLASSES)
    if sizes["shrink"] > 1:
        config.embedding_size //= sizes["shrink"]
        config.hidden_sizes = [size // sizes["shrink"] for size in config.hidden_sizes]
        config.depths = [1] * len(config.depths)
    return WithLoss(transformers.ResNetForImageClassification(config))


def load_published_weights(module: Any, workload: Workload) -> None:
    """If the model has the published size."""
    sizes = workload.sizes
    if sizes.get("shrink", 1) > 1 or sizes.get("width", GPT2_SIZES["width"]) != GPT2_SIZES["width"]:
        return
    name = PUBLISHED[workload.model]
    transformers.logging.disable_progress_bar()
    try:
        module.model.load_state_dict(type(module.model).from_pretrained(name).state_dict())
    except OSError:
        print(f"{name} cannot be downloaded, so its weights are random", file=sys.stderr)
