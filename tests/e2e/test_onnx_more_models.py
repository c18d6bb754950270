"""Architectures for which the import has no code of their own, in small configurations."""

import pytest
import torch

import hub_models
import oracle
from cases import OPTIMIZERS
from hub_models import TEXT_SIZES, VOCABULARY, Architecture, images, padded_tokens, tokens

pytestmark = pytest.mark.full

SGD = OPTIMIZERS["sgd"]
TOKEN_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
BOTH_HALVES = {"vocab_size": VOCABULARY, "d_model": 16, **TOKEN_IDS} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
}


def speech(config, batch, length):
    features = torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions)
    return {"input_features": features, "labels": tokens(config, batch, length)["labels"]}


def pixel_labels(config, batch, _length):
    labels = torch.randint(config.num_labels, (batch, 20, 20))
    return {"pixel_values": torch.randn(batch, 3, 20, 20), "labels": labels}


MORE = {
    "whisper": Architecture(
        "WhisperForConditionalGeneration",
        BOTH_HALVES | {"num_mel_bins": 5, "max_source_positions": 6, "max_target_positions": 16},
        speech,
    ),
    "swin": Architecture(
        "SwinForImageClassification",
        {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 4, "num_labels": 3}
        | {"depths": [2, 1], "num_heads": [2, 2], "attn_implementation": "eager"}
        # Its softmax rounds to float32, so the oracle would not know a key's bias for idle.
        | {"qkv_bias": False},
        images,
    ),
    "deberta": Architecture(
        "DebertaV2ForTokenClassification",
        TEXT_SIZES
        | {"intermediate_size": 24, "num_labels": VOCABULARY, "relative_attention": True}
        | {"pos_att_type": ["p2c", "c2p"], "position_buckets": 6},
        padded_tokens,
    ),
    "segformer": Architecture(
        "SegformerForSemanticSegmentation",
        {"num_encoder_blocks": 2, "depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 12]}
        | {"patch_sizes": [3, 3], "strides": [2, 2], "num_attention_heads": [1, 2]}
        | {"mlp_ratios": [2, 2], "decoder_hidden_size": 8, "num_labels": 3},
        pixel_labels,
    ),
    "gemma2": Architecture(
        "Gemma2ForCausalLM",
        TEXT_SIZES
        | {"intermediate_size": 24, "num_key_value_heads": 1, "head_dim": 8, "sliding_window": 3}
        | {"attn_implementation": "eager"},
        tokens,
    ),
    "mamba": Architecture(
        "MambaForCausalLM",
        {"vocab_size": VOCABULARY, "hidden_size": 16, "state_size": 4, "num_hidden_layers": 1},
        tokens,
    ),
}


@pytest.mark.parametrize("name", MORE)
def test_architecture_trains_as_in_pytorch(workspace, name):
    # With smaller weights, the updates of queries and keys are lost in rounding.
    case = MORE[name].case(MORE[name].small(noise=0.2))
    hub_models.export(case, workspace.new_path(name, ".onnx"), optimize=False)
    frozen = [name for name, value in case.module.named_parameters() if not value.requires_grad]
    plan = case.plan("pp=2, dp=2", SGD) + 'pipeline { axis: "pp" micro_batches: 2 }'
    plan += "".join(f' freeze: "{name}"' for name in frozen)
    run = workspace.train(workspace.compile(case.onnx, plan), case.data, steps=2)
    oracle.assert_matches(run, case.reference(SGD, freeze=frozen))
