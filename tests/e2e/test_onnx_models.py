"""Small configurations of Hugging Face's architectures, exported with their losses."""

import re
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

import oracle
from cases import OPTIMIZERS, Case

pytestmark = pytest.mark.full

SGD = OPTIMIZERS["sgd"]
STEPS, BATCH, LENGTH, VOCABULARY = 2, 4, 8, 50
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "max_position_embeddings": 16,
    "use_cache": False,
}


class WithLoss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        # Fresh biases are 0 and fresh norm weights 1, which would hide a mix-up among them.
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.add_(torch.randn_like(parameter), alpha=0.02)

    def forward(self, x, y, mask=None):
        return self.model(input_ids=x, labels=y, attention_mask=mask).loss


def architecture(name, **options):
    import transformers  # Installed only for --full.

    model = getattr(transformers, name)
    return model(model.config_class(**SIZES, **options))


def gpt2(**options):
    return architecture("GPT2LMHeadModel", bos_token_id=0, eos_token_id=0, **options)


def bert():
    return architecture("BertForMaskedLM", intermediate_size=48)


def llama():
    return architecture("LlamaForCausalLM", intermediate_size=48, num_key_value_heads=2)


def split(*rules):
    return "".join(f'shard {{ match: "*.{name}.weight" spec: "{spec}" }}\n' for name, spec in rules)


GPT2_SPLIT = split(("c_fc", "_, tp"), ("c_proj", "tp, _"))
BERT_SPLIT = split(("query", "tp"), ("key", "tp"), ("value", "tp"), ("intermediate.dense", "tp"))
LLAMA_SPLIT = split(("[qkv]_proj", "tp"), ("o_proj", "_, tp"), ("up_proj", "tp"))
GPT2_OPS = {"attention": 1, "causal": 1, "gelu_tanh": 1, "layer_norm": 3}
BERT_OPS = {"attention": 1, "gelu": 2, "layer_norm": 4}
LLAMA_OPS = {"attention": 1, "rms_norm": 3}

# The model, the opset, whether it takes a padding mask, its split, and the ops to be recognized.
MODELS = {
    "gpt2": (gpt2, 20, False, GPT2_SPLIT, GPT2_OPS),
    "gpt2-eager": (lambda: gpt2(attn_implementation="eager"), 18, False, GPT2_SPLIT, GPT2_OPS),
    "bert": (bert, 20, True, BERT_SPLIT, BERT_OPS),
    "llama": (llama, 20, False, LLAMA_SPLIT, {**LLAMA_OPS, "causal": 1}),
    "llama-padded": (llama, 23, True, LLAMA_SPLIT, LLAMA_OPS),
}


def random_batch(padded):
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH)).numpy()
    if not padded:
        return {"x": tokens, "y": tokens.copy()}
    mask = np.arange(LENGTH) < torch.randint(3, LENGTH + 1, (BATCH, 1)).numpy()
    return {"x": tokens, "y": np.where(mask, tokens, -100), "mask": mask.astype(np.int64)}


@pytest.mark.parametrize("name", MODELS)
def test_model_is_recognized_and_trains(workspace, name):
    build, opset, padded, tensor_parallel, composites = MODELS[name]
    torch.manual_seed(0)
    case = Case(WithLoss(build()), [random_batch(padded) for _ in range(STEPS)], tensor_parallel)
    case.export(workspace.new_path(name, ".onnx"), opset=opset)

    imported = workspace.new_path(name, ".mlir")
    workspace.tool("dist-import", case.onnx, "-o", imported)
    pattern = r"(?:= nn\.| (?=causal))(attention|causal|softmax|\w+_norm|gelu\w*|erf|tanh)\b"
    assert Counter(re.findall(pattern, imported.read_text())) == composites

    reference = case.reference(SGD)
    for mesh in ("", "dp=2, tp=2"):
        program = workspace.compile(case.onnx, case.plan(mesh, SGD))
        oracle.assert_matches(workspace.train(program, case.data, steps=STEPS), reference)
