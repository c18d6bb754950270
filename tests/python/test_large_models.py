"""Models that Python has only the shapes of, and examples/large_models.py."""

import dataclasses

import numpy as np
import pytest
import torch

import large_models
import meshwright as mw
import oracle
from large_models import Gpt, Layout, Llama, Sizes
from meshwright import nn

SMALL = Sizes(
    layers=2, width=32, heads=4, kv_heads=2, hidden=48, vocabulary=50, sequence=6, batch=8
)
GIB = 2**30


def test_a_large_saved_model_describes_its_weights(workspace):
    mw.manual_seed(5)
    model = nn.Sequential(nn.Linear(4100, 4100), nn.LayerNorm(4100))
    model[0].bias.set_value(np.arange(4100, dtype=np.float32) / 4100)
    x = np.random.default_rng(0).standard_normal((2, 4100), np.float32)
    path = workspace.new_path("model", ".mlir")
    mw.function(lambda x: {"y": model(x).named("normed")}, model=model, seed=1).save_mlir(path, x)
    assert sum(each.stat().st_size for each in workspace.folder.iterdir()) < 100_000

    plan = (
        'mesh: "tp=2" shard { match: "0.weight" spec: "tp" } shard { match: "normed" spec: "tp" }'
    )
    y = workspace.run(workspace.compile(path, plan + " seed: 9"), {"x": x}).outputs["y"]
    hidden = torch.tensor(x @ model[0].weight.numpy().T + model[0].bias.numpy())
    oracle.assert_close(y, torch.layer_norm(hidden, [4100]).numpy(), "y")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_ranks_draw_16_bit_weights_and_their_masters_alike(workspace, dtype):
    layer = nn.Linear(7, 9, bias=False, dtype=dtype)
    first = layer.weight.numpy().astype(np.float32)
    plan = 'mesh: "tp=2" shard { match: "weight" spec: "tp" }'
    trainer = mw.Trainer(lambda x: layer(x).sum(), mw.optim.SGD(lr=0), model=layer, plan=plan)
    trainer.train_batch(np.ones((2, 7), np.float32))
    trainer.save(workspace.folder / "saved")
    assert np.array_equal(workspace.merge("saved")["weight"], first)


def test_module_on_the_meta_device():
    def make():
        module = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Tanh(), torch.nn.Linear(6, 1))
        module.register_buffer("scale", torch.tensor([2.0], device="cpu"))
        module.register_forward_hook(lambda own, _, y: y * own.scale)
        return module

    with torch.device("meta"):
        layer, example = mw.from_torch(make()), torch.empty(8, 4)
    plan = 'mesh: "tp=2" shard { match: "0.weight" spec: "tp" }'
    trainer = mw.Trainer(lambda x: layer(x).sum(), mw.optim.SGD(lr=0.1), model=layer, plan=plan)
    trainer.compile(example)
    assert trainer.report()["rank_classes"][0]["parameters"][0]["local_shape"] == [3, 4]

    real, x = make(), torch.randn(8, 4)
    with pytest.raises(mw.Error, match=r"no value for '0.weight', '0.bias'.*nn.init"):
        trainer.train_batch(x)
    with pytest.raises(mw.Error, match="meta device"):
        layer.state_dict()
    layer.load_state_dict({k: v for k, v in real.state_dict().items() if "weight" in k}, False)
    with pytest.raises(mw.Error, match=r"no value for '0.bias', '2.bias',"):
        trainer.train_batch(x)
    for index in (0, 2):
        nn.init.constant_(layer[index].bias, 0.5)
        torch.nn.init.constant_(real[index].bias, 0.5)
    with pytest.raises(mw.Error, match="real data"):
        trainer.train_batch(example)
    trainer.train_batch(x)
    real(x).sum().backward()
    for name, value in real.named_parameters():
        oracle.assert_close(
            layer.state_dict()[name], (value - 0.1 * value.grad).detach().numpy(), name
        )


def test_what_the_meta_device_cannot_give():
    module = torch.nn.Linear(2, 2)
    module.table = torch.ones(2, device="meta")
    with pytest.raises(mw.Error, match="'table' is on the meta device"):
        mw.from_torch(module)
    with pytest.raises(mw.Error, match=r"use nn\.init"):
        mw.Trainer(nn.Linear(2, 2), plan='init { match: "*" constant: 0 }')


def test_a_model_beyond_this_machine_compiles():
    layer = nn.Linear(2**20, 2**20, bias=False)
    plan = 'mesh: "dp=128, tp=8" shard { match: "weight" spec: "tp, dp" }'
    trainer = mw.Trainer(lambda x: layer(x).sum(), mw.optim.SGD(lr=0.1), model=layer, plan=plan)
    trainer.compile(torch.empty(4, 2**20, device="meta"))
    (ranks,) = trainer.report()["rank_classes"]
    assert ranks["state_bytes"] == pytest.approx(2 * 4 * 2**40 / 1024, abs=64)


def train_example(workspace, model, plan, tokens):
    optimizer = "optimizer { sgd { lr: 0.5 } }"
    lines = [line for line in plan.splitlines() if not line.startswith("optimizer")]
    program = workspace.compile(model, "\n".join([*lines, optimizer]))
    return workspace.train(program, {"x": tokens, "y": np.roll(tokens, -1, 1)}, steps=2)


@pytest.mark.parametrize("kind", [Llama, pytest.param(Gpt, marks=pytest.mark.full)])
def test_expert_plan_gives_the_result_of_one_rank(workspace, kind):
    model = workspace.new_path("model", ".mlir")
    large_models.write_model(kind, dataclasses.replace(SMALL, dropout=0.1), model)
    tokens = np.random.default_rng(0).integers(0, SMALL.vocabulary, (SMALL.batch, SMALL.sequence))
    layout = Layout(2, 2, 2, micro_batches=2, zero=3, recompute=True, precision="f32")
    split = train_example(workspace, model, large_models.expert_plan(kind, layout), tokens)
    alone = train_example(workspace, model, "", tokens)
    oracle.assert_losses_match(split.losses, alone.losses)
    for name, value in alone.parameters.items():
        oracle.assert_close(split.parameters[name], value, name)


@pytest.mark.full
def test_llama_is_that_of_transformers():
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=SMALL.vocabulary,
        hidden_size=SMALL.width,
        intermediate_size=SMALL.hidden,
        num_hidden_layers=SMALL.layers,
        num_attention_heads=SMALL.heads,
        num_key_value_heads=SMALL.kv_heads,
        rms_norm_eps=1e-5,
        rope_theta=500000.0,
        initializer_range=0.3,
    )
    theirs, ours = transformers.LlamaForCausalLM(config).double(), Llama(SMALL)
    named = {name.removeprefix("model."): value for name, value in theirs.named_parameters()}
    ours.load_state_dict(named)
    x, y = torch.randint(SMALL.vocabulary, (2, SMALL.batch, SMALL.sequence))
    torch.nn.functional.cross_entropy(theirs(x).logits.flatten(0, 1), y.flatten()).backward()
    for name, gradient in mw.Trainer(ours).gradients(x, y).items():
        oracle.assert_close(gradient, named[name].grad.numpy(), name)


@pytest.mark.full
@pytest.mark.parametrize(
    ("place", "layout"),
    [
        ("gpu", Layout(dp=128, tp=8, zero=3, recompute=True)),
        ("workspace", Layout(8, 16, 8, micro_batches=64, virtual_stages=2, zero=1)),
    ],
)
def test_llama_70b_compiles_for_1024_ranks(request, place, layout):
    workspace = request.getfixturevalue(place)
    model = workspace.new_path("model", ".mlir")
    count = large_models.write_model(Llama, Llama.DEFAULTS, model)
    assert count == 70_553_706_496
    classes = workspace.report(model, large_models.expert_plan(Llama, layout))["rank_classes"]
    assert len(classes) == layout.pp
    assert sum(len(each["ranks"]) for each in classes) == 1024
    assert max(each["peak_bytes"] for each in classes) < 80 * GIB
    # 2 bytes for a weight, 4 for its gradient, and 12 for its master and moments.
    whole = 0 if layout.zero == 3 else 6
    state = sum(each["state_bytes"] * len(each["ranks"]) for each in classes)
    assert state == pytest.approx(count * (18 + whole * (layout.dp - 1)), rel=0.01)
    assert sum(each.stat().st_size for each in workspace.folder.iterdir()) < GIB / 16
