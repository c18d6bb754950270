"""Hugging Face's architectures with their losses: small ones, and those with published weights."""

import contextlib
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import transformers
from torch import nn

from cases import Case

VOCABULARY = 50
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT_SIZES = {**SIZES, "vocab_size": VOCABULARY, "max_position_embeddings": 16}


class WithLoss(nn.Module):
    """Takes the model's keywords in order, and returns its loss."""

    def __init__(self, model, keywords):
        super().__init__()
        self.model = model
        self.keywords = keywords

    def forward(self, *inputs):
        return self.model(**dict(zip(self.keywords, inputs, strict=True))).loss


def tokens(config, batch, length):
    ids = torch.randint(3, config.vocab_size, (batch, length))
    return {"input_ids": ids, "labels": ids.clone()}


def padded_tokens(config, batch, length):
    """The first row is whole, and each of the others is a token shorter than the last."""
    mask = torch.arange(length) < (length - torch.arange(batch)[:, None])
    ids = tokens(config, batch, length)["input_ids"]
    return {
        "input_ids": ids.where(mask, getattr(config, "pad_token_id", None) or 0),
        "attention_mask": mask.long(),
        "labels": ids.roll(1, 0).where(mask, -100),
    }


def images(config, batch, length):
    side = getattr(config, "image_size", 8 * length)
    return {
        "pixel_values": torch.randn(batch, 3, side, side),
        "labels": torch.randint(config.num_labels, (batch,)),
    }


def split(**patterns):
    """Rules for an axis `tp`: `first` and `second` name weights by the dimension that is split."""
    specs = {"first": "tp", "second": "_, tp"}
    return "".join(
        f'shard {{ match: "*.{pattern}.weight" spec: "{specs[dim]}" }}\n'
        for dim, pattern in patterns.items()
    )


@dataclass
class Architecture:
    name: str
    sizes: dict
    make_batch: Callable
    tensor_parallel: str = ""
    published: str = ""
    # For both sizes. Dropout is off, since PyTorch would draw other numbers.
    settings: dict = field(default_factory=dict)

    def small(self, noise=0.02, **changes):
        kind = getattr(transformers, self.name)
        torch.manual_seed(0)
        model = kind(kind.config_class(**{**self.sizes, **self.settings, **changes}))
        # Fresh biases are 0 and fresh norm weights 1, which would hide a mix-up among them.
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.add_(torch.randn_like(parameter), alpha=noise)
        return model.eval()

    def pretrained(self):
        kind = getattr(transformers, self.name)
        return kind.from_pretrained(self.published, dtype=torch.float32, **self.settings)

    def case(self, model, steps=2, batch=4, length=8, make_batch=None):
        torch.manual_seed(1)
        batches = [
            (make_batch or self.make_batch)(model.config, batch, length) for _ in range(steps)
        ]
        arrays = [{name: value.numpy() for name, value in each.items()} for each in batches]
        module = WithLoss(model, list(arrays[0])).train(model.training)
        return Case(module, arrays, self.tensor_parallel)


def export(case, path, **options):
    """Calls torch.onnx.export with `options` and names, in the mode that the module is in."""
    inputs = {name: torch.from_numpy(value) for name, value in case.batches[0].items()}
    with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        names = {"input_names": list(inputs), "output_names": ["loss"]}
        torch.onnx.export(
            case.module, tuple(inputs.values()), path, verbose=False, **names, **options
        )
    case.onnx = path
    return case


ARCHITECTURES = {
    "gpt2": Architecture(
        "GPT2LMHeadModel",
        {**TEXT_SIZES, "bos_token_id": 0, "eos_token_id": 0},
        tokens,
        split(first="c_proj", second="c_fc"),
        "openai-community/gpt2",
        {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    ),
    "bert": Architecture(
        "BertForMaskedLM",
        {**TEXT_SIZES, "intermediate_size": 48},
        padded_tokens,
        split(first="{query,key,value,intermediate.dense}"),
        "google-bert/bert-base-uncased",
        {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0},
    ),
    "t5": Architecture(
        "T5ForConditionalGeneration",
        {"vocab_size": VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1}
        | {"num_heads": 4, "decoder_start_token_id": 0},
        padded_tokens,
        split(first="{q,k,v,wi}", second="{o,wo}"),
        "google-t5/t5-small",
        # PyTorch fails to export its default attention.
        {"dropout_rate": 0.0, "attn_implementation": "eager"},
    ),
    "vit": Architecture(
        "ViTForImageClassification",
        {**SIZES, "intermediate_size": 48, "image_size": 12, "patch_size": 4, "num_labels": 5},
        images,
        split(first="{q_proj,k_proj,v_proj,fc1}"),
        "google/vit-base-patch16-224",
    ),
    "resnet": Architecture(
        "ResNetForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [16, 24], "depths": [1, 1], "num_labels": 5},
        images,
        split(first="layer.0.convolution", second="layer.1.convolution"),
        "microsoft/resnet-50",
    ),
    "llama": Architecture(
        "LlamaForCausalLM",
        {**TEXT_SIZES, "intermediate_size": 48, "num_key_value_heads": 2},
        tokens,
        split(first="{q,k,v,up,gate}_proj", second="{o,down}_proj"),
        "HuggingFaceTB/SmolLM2-135M",
    ),
}
