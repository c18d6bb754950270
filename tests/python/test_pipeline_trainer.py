"""A pipeline from a list of layers: its cuts, its data, and its training against two peers."""

import math

import numpy as np
import pytest
import torch

import meshwright as mw
import oracle
from manual import script_of
from meshwright import nn
from meshwright.nn import LayerDesc
from support import assert_all_close, full, normal, paddles, run_script

MICRO_BATCHES = 4
# The rate is constant, then follows half a cosine over 4 steps, and then a line over 8.
SCHEDULES = [None, mw.optim.CosineDecay(4), None, mw.optim.LinearDecay(8)]
RATES = [1e-3, 5e-4 * (1 + math.cos(math.pi / 4)), 5e-4, 1e-3 * 5 / 8]
NO_SCALERS = [None] * len(RATES)
WEIGHT_LAYERS = (0, 3, 6, 8, 10, 14)


def _entries(library, describe, width):
    """A small AlexNet, whose rows before the classifier mix the samples of a micro-batch."""

    def convolution(size, **options):
        return describe(library.Conv2d, 3, 3, size, padding=size // 2, **options)

    def rows(x):
        return x.reshape(-1, width)

    relu, pool = describe(library.ReLU), describe(library.MaxPool2d, 2, 2)
    return [
        *(convolution(11, stride=4), relu, pool, convolution(5), relu, pool),
        *(convolution(3), relu, convolution(3), relu, convolution(3), relu, pool),
        *(rows, describe(library.Linear, width, 10)),
    ]


def _network(width=8, **options):
    return nn.PipelineLayer(_entries(nn, LayerDesc, width), nn.CrossEntropyLoss(), **options)


def _torch_network(state):
    entries = _entries(torch.nn, lambda kind, *a, **k: kind(*a, **k), state["14.weight"].shape[1])
    parameters = {}
    for index in WEIGHT_LAYERS:
        for name, value in entries[index].double().named_parameters():
            value.data = torch.tensor(state[f"{index}.{name}"], dtype=torch.float64)
            parameters[f"{index}.{name}"] = value

    def forward(x):
        hidden = torch.tensor(x, dtype=torch.float64)
        for entry in entries:
            hidden = entry(hidden)
        return hidden

    return forward, parameters


def _data(rows=8, side=64):
    """Bright images and few classes. A gradient that is all noise would move by a thousandth when
    float32 picks another maximum in one of a million windows."""
    generator = np.random.default_rng(1)
    images = generator.random((MICRO_BATCHES, rows, 3, side, side), np.float32)
    return images, generator.integers(0, 2, (MICRO_BATCHES, 3 * (side // 32) ** 2))


def _lively(model):
    """With three channels, ReLUs would otherwise often pass nothing."""
    for index in WEIGHT_LAYERS[:-1]:
        model[index].bias.set_value(np.full(3, 0.1, np.float32))
    return model


@pytest.mark.parametrize(
    ("options", "cuts", "layers_by_rank"),
    [
        ({}, [0, 15], [WEIGHT_LAYERS]),
        ({"num_stages": 2}, [0, 7, 15], [(0, 3, 6), (8, 10, 14)]),
        ({"num_stages": 2, "segment": [0, 4]}, [0, 4, 15], [(0, 3), (6, 8, 10, 14)]),
        (
            {"num_stages": 2, "segment": "layer:Conv2D|MaxPool2D"},
            [0, 6, 15],
            [(0, 3), (6, 8, 10, 14)],
        ),
        (
            {"num_stages": 2, "segment": "layer:Conv2D|MaxPool2D", "virtual_stages": 2},
            [0, 3, 6, 9, 15],
            [(0, 6, 8), (3, 10, 14)],
        ),
    ],
)
def test_cuts_and_parameters(options, cuts, layers_by_rank):
    model = _network(**options)
    trainer = mw.PipelineTrainer(model)
    assert model.cuts == trainer.cuts == cuts
    stages = len(layers_by_rank)
    for rank, layers in enumerate(layers_by_rank):
        expected = [id(value) for index in layers for value in model[index].parameters()]
        assert [*map(id, trainer.parameters(rank))] == expected
        assert trainer.stages(rank) == [*range(rank, len(cuts) - 1, stages)]
        assert trainer.has_last_stage(rank) == (rank == stages - 1)


@pytest.mark.parametrize(("schedule", "chunks"), [("vpp", [0, 2]), ("zb-v", [0, 3])])
def test_interleaving_schedules_take_two_chunks_by_default(schedule, chunks):
    trainer = mw.PipelineTrainer(_network(num_stages=2), schedule=schedule)
    assert (trainer.cuts, trainer.stages(0)) == ([0, 3, 7, 11, 15], chunks)
    assert trainer.has_last_stage(0) == (schedule == "zb-v")
    given = mw.PipelineTrainer(_network(num_stages=2, virtual_stages=1), schedule=schedule)
    assert given.cuts == [0, 7, 15]
    with pytest.raises(mw.Error, match="unless virtual_stages= is given"):
        _scaling(schedule=schedule)


@pytest.mark.parametrize("segment", [[0, 2, 4], full("balanced")])
def test_the_compiler_puts_the_parameters_where_the_trainer_says(workspace, segment):
    shared = nn.Linear(4, 4)
    entries = [shared, nn.Identity, nn.Linear(4, 4), shared, nn.Linear(4, 4), nn.Identity]
    model = nn.PipelineLayer(entries, nn.MSELoss(), 3, segment=segment)
    layout = {"mesh": mw.ProcessMesh("dp=2, pp=3"), "plan": 'shard { match: "inputs" spec: "dp" }'}
    trainer = mw.PipelineTrainer(model, mw.optim.SGD(), 2, **layout)
    trainer.train_batch((np.ones((4, 4), np.float32),) * 2)
    trainer.trainer.save_mlir(path := workspace.new_path("model", ".mlir"))
    state = dict(model._named_state())
    for ranks in workspace.report(path)["rank_classes"]:
        held = {id(state[parameter["name"]]) for parameter in ranks["parameters"]}
        for rank in ranks["ranks"]:
            assert held == {*map(id, trainer.parameters(rank))}


def _train(model, images, labels, scalers=NO_SCALERS, **options):
    optimizer = mw.optim.AdamW(lr=1e-3, weight_decay=1e-5)
    trainer = mw.PipelineTrainer(model, optimizer, MICRO_BATCHES, **options)
    data = [[*images], [*labels]]
    losses = []
    for schedule, rate, scaler in zip(SCHEDULES, RATES, scalers, strict=True):
        losses.append(trainer.train_batch(data, schedule, scaler, return_micro_batch_loss=True))
        assert trainer.trainer.metrics.get("loss_scale") == (scaler and scaler.init_scale)
        assert trainer.trainer.metrics["lr"] == pytest.approx(rate)
        assert trainer.trainer.metrics["loss"] == pytest.approx(losses[-1].mean())
    return trainer, np.array(losses)


def _assert_trained_alike(model, first, state):
    for name, value in model.state_dict().items():
        oracle.assert_close(value, state[name], name)
        update = state[name] - first[name]
        oracle.assert_close(value - first[name], update, name, oracle.UPDATE_TOLERANCE)


@pytest.mark.parametrize(
    ("stages", "options"),
    [
        ({"num_stages": 2}, {}),
        full({}, {}),
        full({"num_stages": 2, "virtual_stages": 2}, {"schedule": "zb-v"}),
        full(
            {"num_stages": 2, "segment": "balanced"},
            {"mesh": mw.ProcessMesh("pp=2, dp=2"), "plan": 'shard { match: "inputs" spec: "dp" }'},
        ),
    ],
)
def test_training_matches_pytorch(stages, options):
    model, (images, labels) = _lively(_network(**stages)), _data()
    first = model.state_dict()
    forward, parameters = _torch_network(first)
    optimizer = torch.optim.AdamW(parameters.values(), weight_decay=1e-5)

    def own_losses():
        pairs = zip(map(forward, images), torch.tensor(labels), strict=True)
        return torch.stack([torch.nn.functional.cross_entropy(*pair) for pair in pairs])

    # The last step has a loss scaler, which must change neither the state nor the result.
    scalers = [None, None, None, mw.amp.GradScaler(init_loss_scaling=4096)]
    trainer, losses = _train(model, images, labels, scalers, **options)
    for rate, actual in zip(RATES, losses, strict=True):
        expected = own_losses()
        np.testing.assert_allclose(actual, expected.detach(), rtol=1e-5)
        optimizer.zero_grad()
        expected.mean().backward()
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
    _assert_trained_alike(model, first, {n: v.detach().numpy() for n, v in parameters.items()})
    data = [*images], [*labels]
    assert trainer.eval_batch(data, True) == pytest.approx(own_losses().mean().item(), rel=1e-5)
    for actual, part in zip(trainer.eval_batch(data), images, strict=True):
        oracle.assert_close(actual, forward(part).detach().numpy(), "a micro-batch's output")


@pytest.mark.full
def test_training_at_full_size_matches_paddle(tmp_path):
    images, labels = _data(rows=256, side=224)
    first = _lively(_network(256)).state_dict()
    results = paddles(
        tmp_path, "convolutions", {**first, "x": images, "labels": labels, "rates": RATES}
    )
    sizes = np.cumsum([len(RATES) * MICRO_BATCHES, *(value.size for value in first.values())])
    expected, *flat = np.split(results, sizes[:-1])
    state = {
        name: value.reshape(first[name].shape) for name, value in zip(first, flat, strict=True)
    }
    for stages in (1, 2):
        model = _network(256, num_stages=stages)
        model.load_state_dict(first)
        np.testing.assert_allclose(_train(model, images, labels)[1].ravel(), expected, rtol=1e-5)
        _assert_trained_alike(model, first, state)


def _scaling(**options):
    """Takes {"x": ..., "scale": (..., None)}, and has two loss functions."""
    entries = [lambda batch: batch["x"] * batch["scale"][0], nn.Linear(3, 2), nn.Linear(2, 2)]
    model = nn.PipelineLayer(entries, [nn.MSELoss(), nn.L1Loss()], num_stages=2).double()
    return mw.PipelineTrainer(model, micro_batches=2, **options)


def _inputs(x, scale):
    return {"x": x, "scale": (scale, None)}


@pytest.mark.parametrize("loss", ["sum", full("mean"), full("exact")])
def test_every_form_of_data_gives_the_same(loss):
    trainer, (x, scale, y) = _scaling(loss=loss), (normal(6, 3), normal(6, 1), normal(6, 2))
    state = trainer.model.state_dict()
    outputs = (x * scale) @ state["1.weight"].T + state["1.bias"]
    outputs = outputs @ state["2.weight"].T + state["2.bias"]
    expected = np.abs(outputs - y).mean() * (2 if loss == "sum" else 1)
    xs, scales, ys = (np.split(array, 2) for array in (x, scale, y))
    parts = [*map(_inputs, xs, scales)]

    def generate():
        yield from zip(parts, ys, strict=True)

    for data in (
        (_inputs(x, scale), y),
        [_inputs(xs, scale), ys],
        (parts, torch.tensor(y)),
        generate(),
        generate,
        lambda: (parts, ys),
    ):
        assert trainer.eval_batch(data, True, loss_fn_idx=1) == pytest.approx(expected)
    actual = trainer.eval_batch((parts, None))
    assert_all_close(dict(enumerate(actual)), dict(enumerate(np.split(outputs, 2))))


def test_the_exact_loss_takes_uneven_micro_batches():
    trainer, (x, scale, y) = _scaling(loss="exact"), (normal(5, 3), normal(5, 1), normal(5, 2))
    state = trainer.model.state_dict()
    outputs = (x * scale) @ state["1.weight"].T + state["1.bias"]
    outputs = outputs @ state["2.weight"].T + state["2.bias"]
    data = _inputs(x, scale), y
    assert trainer.eval_batch(data, True) == pytest.approx(np.square(outputs - y).mean())
    assert_all_close(dict(enumerate(trainer.eval_batch(data))), {0: outputs[:3], 1: outputs[3:]})


X = np.ones((4, 3))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": X}, "the data is a dict; a pipeline takes a pair"),
        ((X, X, X), "the data is a tuple of 3 items"),
        (iter([(X, X)]), "ended after 1 of the 2 micro-batches"),
        (iter([(X, X), X]), "an item of the iterator is a ndarray"),
        ((_inputs(X, "wide"), X), "'inputs.scale.0' is a str"),
        ((X, X[:3]), "'labels' has 3 rows, which do not make 2 equal micro-batches"),
        ((X, np.float32(1)), "'labels' is one number"),
        ((_inputs([X] * 3, X), X), "'inputs.x' is a list of 3 micro-batches"),
        (([{"x": X}, {"y": X}], X), "micro-batch 1 has inputs.y, and micro-batch 0 has inputs.x"),
        (([{"x": X}, {"x": None}], X), "'inputs.x' of micro-batch 1 is a NoneType"),
        ((X, [X, X[:, :2]]), r"'labels' is float64 \[4, 2\] in micro-batch 1"),
    ],
)
def test_wrong_data_names_the_leaf(data, message):
    with pytest.raises(mw.Error, match=message):
        _scaling().eval_batch(data)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: _network(num_stages=16), "16 chunks, but the model has 15 layers"),
        (lambda: _network(num_stages=3, segment="layer:Conv"), "classes of 5 layers"),
        (lambda: _network(num_stages=2, segment=[0, 16]), "must rise from 0"),
        (lambda: nn.PipelineLayer([nn.ReLU, 3]), "entry 1 is a int"),
        (lambda: _scaling(mesh=mw.ProcessMesh("pp=3")), "needs an axis 'pp' of that size"),
        (lambda: _scaling().eval_batch((_inputs(X, X), X), True, loss_fn_idx=2), "index 2"),
        (
            lambda: _scaling(loss="exact").eval_batch((X, X), return_micro_batch_loss=True),
            "no loss of its own",
        ),
    ],
)
def test_wrong_pipelines(make, message):
    with pytest.raises(mw.Error, match=message):
        make()


@pytest.mark.full
def test_each_process_knows_its_stage(workspace):
    script = """
        import numpy as np
        import meshwright as mw
        from meshwright import nn

        def train(stages):
            mw.manual_seed(1)
            layers = [nn.LayerDesc(nn.Linear, 4, 4)] * 3
            model = nn.PipelineLayer(layers, nn.MSELoss(), stages)
            trainer = mw.PipelineTrainer(model, mw.optim.SGD(lr=0.1), 2)
            x = np.linspace(0, 1, 16, dtype=np.float32).reshape(4, 4)
            losses = [trainer.train_batch((x, x)) for _ in range(3)]
            return trainer, np.append(losses, trainer.eval_batch((x, None)))

        trainer, results = train(2)
        np.testing.assert_allclose(results, train(1)[1], rtol=1e-5)
        rank = mw.get_rank()
        assert (trainer.stages(), trainer.has_last_stage()) == ([rank], rank == 1)
        assert len(trainer.parameters()) == [2, 4][rank]
    """
    result = run_script(workspace, script, processes=2)
    assert result.returncode == 0, result.stderr


def test_the_guides_examples_run():
    script = script_of("docs/pipelines.md")
    assert script.count("assert") >= 4
    exec(script, {"__name__": "guide"})
