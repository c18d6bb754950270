"""Writes Llama or a Megatron-style GPT of any size, and an expert's plan for it, from shapes alone.

    tools/dev python examples/large_models.py llama -o llama --dp 128 --tp 8 --zero 3 --recompute
    build/bin/dist-compile llama/model.mlir --plan llama/plan.txtpb -o llama/program

A large model's weights are never made here: it says how each one is drawn, and a rank draws its own
part when the program starts. The model holds no layout, so it suits any other plan too.
"""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path

import numpy as np

import meshwright as mw
from meshwright import nn
from meshwright.nn import functional


@dataclasses.dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    heads: int
    kv_heads: int
    hidden: int
    vocabulary: int
    sequence: int
    batch: int
    dropout: float = 0.0


@dataclasses.dataclass(frozen=True)
class Layout:
    pp: int = 1
    dp: int = 1
    tp: int = 1
    micro_batches: int = 1
    virtual_stages: int = 1
    zero: int = 0
    recompute: bool = False
    sequence_parallel: bool = True
    precision: str = "bf16"


def between_blocks(x: mw.Tensor) -> mw.Tensor:
    """Names the activations that sequence parallelism splits."""
    return x.named("residual")


def as_heads(x: mw.Tensor, size: int) -> mw.Tensor:
    return x.unflatten(-1, (-1, size)).transpose(1, 2)


def rotated(x: mw.Tensor, cos: mw.Tensor, sin: mw.Tensor) -> mw.Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + mw.cat([-second, first], -1) * sin


class LlamaAttention(nn.Layer):
    def __init__(self, sizes: Sizes) -> None:
        self.head_size = sizes.width // sizes.heads
        self.q_proj = nn.Linear(sizes.width, sizes.width, bias=False)
        self.k_proj = nn.Linear(sizes.width, sizes.kv_heads * self.head_size, bias=False)
        self.v_proj = nn.Linear(sizes.width, sizes.kv_heads * self.head_size, bias=False)
        self.o_proj = nn.Linear(sizes.width, sizes.width, bias=False)

    def forward(self, x: mw.Tensor, cos: mw.Tensor, sin: mw.Tensor) -> mw.Tensor:
        q, k, v = (as_heads(f(x), self.head_size) for f in (self.q_proj, self.k_proj, self.v_proj))
        mixed = functional.scaled_dot_product_attention(
            rotated(q, cos, sin), rotated(k, cos, sin), v, is_causal=True, enable_gqa=True
        )
        result: mw.Tensor = self.o_proj(mixed.transpose(1, 2).flatten(2))
        return result


class LlamaMlp(nn.Layer):
    def __init__(self, sizes: Sizes) -> None:
        self.gate_proj = nn.Linear(sizes.width, sizes.hidden, bias=False)
        self.up_proj = nn.Linear(sizes.width, sizes.hidden, bias=False)
        self.down_proj = nn.Linear(sizes.hidden, sizes.width, bias=False)

    def forward(self, x: mw.Tensor) -> mw.Tensor:
        result: mw.Tensor = self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))
        return result


class LlamaBlock(nn.Layer):
    def __init__(self, sizes: Sizes) -> None:
        self.input_layernorm = nn.RMSNorm(sizes.width, eps=1e-5)
        self.self_attn = LlamaAttention(sizes)
        self.post_attention_layernorm = nn.RMSNorm(sizes.width, eps=1e-5)
        self.mlp = LlamaMlp(sizes)

    def forward(self, x: mw.Tensor, cos: mw.Tensor, sin: mw.Tensor) -> mw.Tensor:
        x = between_blocks(x + self.self_attn(self.input_layernorm(x), cos, sin))
        return between_blocks(x + self.mlp(self.post_attention_layernorm(x)))


class Llama(nn.Layer):
    """Its weights have Hugging Face's names and layouts, without the prefix `model.`."""

    DEFAULTS = Sizes(80, 8192, 64, 8, 28672, 128256, 8192, 1024)
    BLOCKS, BLOCK_CLASS = "layers.*", "LlamaBlock"
    BY_ROWS = ("{embed_tokens,lm_head}.weight", "*.{q,k,v,gate,up}_proj.weight")
    BY_COLUMNS = ("*.{o,down}_proj.weight",)

    def __init__(self, sizes: Sizes) -> None:
        self.head_size = sizes.width // sizes.heads
        self.embed_tokens = nn.Embedding(sizes.vocabulary, sizes.width)
        self.layers = nn.LayerList(LlamaBlock(sizes) for _ in range(sizes.layers))
        self.norm = nn.RMSNorm(sizes.width, eps=1e-5)
        self.lm_head = nn.Linear(sizes.width, sizes.vocabulary, bias=False)

    def forward(self, x: mw.Tensor, y: mw.Tensor) -> dict[str, mw.Tensor]:
        rates = 500000.0 ** (-np.arange(0, self.head_size, 2) / self.head_size)
        positions = mw.arange(x.shape[1]).astype("float32")
        angles = positions[:, None] * np.tile(rates, 2).astype(np.float32)
        cos, sin = angles.cos(), angles.sin()
        hidden = between_blocks(self.embed_tokens(x))
        for layer in self.layers:
            hidden = layer(hidden, cos, sin)
        logits = self.lm_head(self.norm(hidden))
        return {"loss": functional.cross_entropy(logits.flatten(0, 1), y.flatten())}


class GptBlock(nn.Layer):
    def __init__(self, sizes: Sizes) -> None:
        self.head_size, self.dropout = sizes.width // sizes.heads, sizes.dropout
        self.norm1 = nn.LayerNorm(sizes.width)
        self.qkv = nn.Linear(sizes.width, 3 * sizes.width)
        self.proj = nn.Linear(sizes.width, sizes.width)
        self.norm2 = nn.LayerNorm(sizes.width)
        self.up = nn.Linear(sizes.width, sizes.hidden)
        self.down = nn.Linear(sizes.hidden, sizes.width)
        self.drop = nn.Dropout(sizes.dropout)

    def forward(self, x: mw.Tensor) -> mw.Tensor:
        # As in Megatron, a head's query, key and value are neighbours, so ranks get whole heads.
        q, k, v = as_heads(self.qkv(self.norm1(x)), 3 * self.head_size).chunk(3, -1)
        rate = self.dropout if self.dropout and self.training else 0.0
        mixed = functional.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=True)
        x = between_blocks(x + self.drop(self.proj(mixed.transpose(1, 2).flatten(2))))
        hidden = functional.gelu(self.up(self.norm2(x)), approximate="tanh")
        return between_blocks(x + self.drop(self.down(hidden)))


class Gpt(nn.Layer):
    """With learned positions and a tied head."""

    DEFAULTS = Sizes(96, 12288, 96, 96, 49152, 51200, 2048, 1536)
    BLOCKS, BLOCK_CLASS = "blocks.*", "GptBlock"
    BY_ROWS = ("tok.weight", "*.{qkv,up}.weight")
    BY_COLUMNS = ("*.{proj,down}.weight",)

    def __init__(self, sizes: Sizes) -> None:
        self.tok = nn.Embedding(sizes.vocabulary, sizes.width)
        self.pos = nn.Embedding(sizes.sequence, sizes.width)
        self.blocks = nn.LayerList(GptBlock(sizes) for _ in range(sizes.layers))
        self.norm = nn.LayerNorm(sizes.width)

    def forward(self, x: mw.Tensor, y: mw.Tensor) -> dict[str, mw.Tensor]:
        hidden = between_blocks(self.tok(x) + self.pos.weight)
        for block in self.blocks:
            hidden = block(hidden)
        logits = functional.linear(self.norm(hidden), self.tok.weight)
        return {"loss": functional.cross_entropy(logits.flatten(0, 1), y.flatten())}


MODELS: dict[str, type[Llama | Gpt]] = {"llama": Llama, "gpt": Gpt}


def write_model(kind: type[Llama | Gpt], sizes: Sizes, path: Path) -> int:
    """Returns the number of parameters."""
    model = kind(sizes)
    for weight in model.parameters():
        if weight.ndim == 2:
            nn.init.normal_(weight, std=0.02)
    # Only their shapes are read, so the system gives these no memory.
    tokens = np.zeros((sizes.batch, sizes.sequence), np.int64)
    mw.function(model).save_mlir(path, tokens, tokens)
    return sum(weight.numel() for weight in model.parameters())


def expert_plan(kind: type[Llama | Gpt], layout: Layout) -> str:
    """Stages outermost and tensor parallelism innermost, where the links are fastest."""
    lines = [f'mesh: "pp={layout.pp}, dp={layout.dp}, tp={layout.tp}"']
    rules = {"[xy]": "dp"}
    rules |= dict.fromkeys(kind.BY_ROWS, "tp, _") | dict.fromkeys(kind.BY_COLUMNS, "_, tp")
    rules["residual"] = "dp, tp" if layout.sequence_parallel else "dp, _"
    lines += [f'shard {{ match: "{match}"  spec: "{spec}" }}' for match, spec in rules.items()]
    lines += ["optimizer { adamw { lr: 1.5e-4  beta2: 0.95  weight_decay: 0.1 }  clip_norm: 1.0 }"]
    lines += [f'precision: "{layout.precision}"']
    if layout.pp > 1:
        lines += [
            f'pipeline {{ axis: "pp"  micro_batches: {layout.micro_batches}',
            f'  schedule: "{"vpp" if layout.virtual_stages > 1 else "1f1b"}"',
            f'  virtual_stages: {layout.virtual_stages}  segment: "layer:{kind.BLOCK_CLASS}" }}',
        ]
    elif layout.micro_batches > 1:
        lines += [f"pipeline {{ micro_batches: {layout.micro_batches} }}"]
    if layout.zero:
        lines += [f'zero {{ axis: "dp"  stage: {layout.zero} }}']
    if layout.recompute:
        lines += [f'recompute: "{kind.BLOCKS}"']
    return "\n".join(lines) + "\n"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", choices=MODELS, help="by default Llama 3.1 70B, or a GPT of 175B")
    parser.add_argument("-o", dest="folder", type=Path, required=True)
    for field in (*dataclasses.fields(Sizes), *dataclasses.fields(Layout)):
        flag = "--" + field.name.replace("_", "-")
        if field.type == "bool":
            parser.add_argument(flag, action=argparse.BooleanOptionalAction)
        else:
            kinds = {"precision": str, "dropout": float, "zero": int}
            parser.add_argument(flag, type=kinds.get(field.name, positive))
    given = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    kind, folder = MODELS[given.pop("model")], given.pop("folder")
    layout = Layout(
        **{f.name: given.pop(f.name) for f in dataclasses.fields(Layout) if f.name in given}
    )
    if "width" in given:
        given.setdefault("hidden", given["width"] * kind.DEFAULTS.hidden // kind.DEFAULTS.width)
    sizes = dataclasses.replace(kind.DEFAULTS, **given)
    if sizes.width % sizes.heads or (kind is Llama and sizes.heads % sizes.kv_heads):
        parser.error("--heads must divide --width, and --kv-heads must divide --heads")

    folder.mkdir(parents=True, exist_ok=True)
    count = write_model(kind, sizes, folder / "model.mlir")
    (folder / "plan.txtpb").write_text(expert_plan(kind, layout))
    ranks = layout.pp * layout.dp * layout.tp
    print(f"{folder}: model.mlir has {count:,} parameters, and plan.txtpb is for {ranks} ranks")


if __name__ == "__main__":
    main()
