"""Saves models with paddle.jit.save, and trains them in Paddle. It runs apart from the tests.

    python models.py FOLDER NAME...

writes FOLDER/NAME.json (.pdmodel under PaddlePaddle 2) with its weights, and FOLDER/NAME.npz with
the data and the results. The files of ../paddle_files/v2 and v3 are `small` and `dropout`, and in
v3 `slope` and `small_in_eval_mode`, as PaddlePaddle 2.6 and 3.3 write them.
"""

# PaddlePaddle 2 loads libraries that these two could not work with afterwards.
import sqlite3  # noqa: F401
import sys
import zlib  # noqa: F401
from pathlib import Path

import numpy as np
import operations
import paddle
from paddle import nn
from paddle.base.proto import framework_pb2
from paddle.nn import functional as F  # noqa: N812

STEPS, BATCH, RATE = 3, 6, 0.05
CASES = {}


def case(rate=RATE, wide=True, **inputs):
    """An input is a shape after the batch, or that and a number of classes.

    With `wide` Paddle trains in float64, since two float32 runs differ by more than either errs.
    """

    def register(make):
        CASES[make.__name__] = make, inputs, rate, wide
        return make

    return register


class Supervised(nn.Layer):
    def __init__(self, net, loss=F.cross_entropy):
        super().__init__()
        self.net, self.loss = net, loss

    def forward(self, x, y):
        prediction = self.net(x)
        return self.loss(prediction, y), prediction


class Formula(nn.Layer):
    """`function(self, x)`, with the given layers as attributes."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def _shifted_blocks(net, x):
    return net.head(net.blocks(x).flatten(1)) + net.shift


@case(x=(2, 4, 4), y=((), 3))
def small():
    """With batch norm, a frozen bias, a buffer and a layer that is never called."""
    blocks = nn.Sequential(
        nn.Conv2D(2, 4, 3, padding=1, bias_attr=False),
        nn.BatchNorm2D(4),
        nn.ReLU(),
        nn.MaxPool2D(2),
    )
    net = Formula(_shifted_blocks, blocks=blocks, head=nn.Linear(16, 3), unused=nn.Linear(1, 1))
    net.head.bias.stop_gradient = True
    net.register_buffer("shift", paddle.to_tensor([0.5, 0.0, -1.0]))
    return Supervised(net)


@case(x=(2, 4, 4), y=((), 3))
def small_in_eval_mode():
    model = small()
    model.eval()
    return model


@case(x=(8,), y=(8,))
def dropout():
    """Its results are not Paddle's, but for those of inference."""
    return Supervised(nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.25)), F.mse_loss)


@case(x=(8,), y=(8,))
def tied_chain():
    layers = [nn.Linear(8, 8, bias_attr=False) for _ in range(8)]
    layers[-1].weight = layers[0].weight
    return Supervised(nn.Sequential(*layers), nn.MSELoss())


def _masked_distance(prediction, label):
    mask = paddle.zeros_like(label).astype("float32")
    if operations.IS_PIR:
        mask[:4] = 1
    else:  # PaddlePaddle 2 leaves that assignment out of the file.
        mask = paddle.concat([mask[:4] + 1, mask[4:]])
    mask = mask.reshape([-1]).cast("float64")
    distance = paddle.abs(prediction[:, 0:1].cast("float64") - paddle.cast(label, "float64"))
    return paddle.sum(distance.reshape([-1]) * mask) / (paddle.sum(mask) + 1e-8)


@case(x=(16,), y=((1,), 9), wide=False)
def masked_loss():
    net = nn.Sequential(nn.Linear(16, 48), nn.Linear(48, 16), nn.Linear(16, 10), nn.ReLU())
    return Supervised(net, _masked_distance)


def _projected_tokens(net, x):
    return paddle.matmul(net.mlp(net.table(x)), net.table.weight, transpose_y=True)


@case(x=((5,), 24), y=((5,), 24))
def embedding_mlp():
    mlp = nn.Sequential(nn.Linear(10, 10), nn.Linear(10, 10))
    return Supervised(Formula(_projected_tokens, table=nn.Embedding(24, 10), mlp=mlp))


def _row_norms(net, x):
    y = paddle.cast(net.layers(paddle.tanh(x)), "float32")
    return paddle.linalg.norm(y.unsqueeze(1), p=2, axis=-1)


def _two_linears():
    return nn.Sequential(nn.Linear(8, 8, bias_attr=False), nn.Linear(8, 8, bias_attr=False))


@case(x=(8,), y=(1,), wide=False)
def row_norms():
    return Supervised(Formula(_row_norms, layers=_two_linears()), F.mse_loss)


def _with_slope(net, x):
    x.stop_gradient = False
    y = net.layers(paddle.tanh(x))
    return y + paddle.grad([y], [x], create_graph=True)[0]


@case(x=(8,), y=(8,))
def slope():
    layers = nn.Sequential(nn.Linear(8, 8), nn.Sigmoid(), nn.Linear(8, 8))
    return Supervised(Formula(_with_slope, layers=layers), F.mse_loss)


def _counted(net, x):
    paddle.assign(net.count + 1, net.count)
    return net.linear(x) / (net.count + 1)


@case(x=(8,), y=(8,))
def counter():
    """Only PaddlePaddle 2 saves the update."""
    net = Formula(_counted, linear=nn.Linear(8, 8))
    net.register_buffer("count", paddle.ones([1]))
    return Supervised(net, F.mse_loss)


def _mixed_samples(net, x):
    return net.head(net.features(x).reshape([-1, 12]))


@case(x=(3, 64, 64), y=((1,), 10))
def alexnet():
    features = []
    for kernel, stride, pools in [(11, 4, 1), (5, 1, 1), (3, 1, 0), (3, 1, 0), (3, 1, 1)]:
        features += [nn.Conv2D(3, 3, kernel, stride, kernel // 2), nn.ReLU()]
        features += [nn.MaxPool2D(2, 2)] * pools
    net = Formula(_mixed_samples, features=nn.Sequential(*features), head=nn.Linear(12, 10))
    return Supervised(net, nn.CrossEntropyLoss())


def _in_float64(net):
    """In float32, one ReLU that rounds to the other side of 0 moves a deep net's update by 1%."""
    _widen(net)
    return Supervised(Formula(lambda outer, x: outer.net(x.astype("float64")), net=net))


@case(x=(3, 64, 64), y=((), 10), rate=1e-3)
def resnet18_float32():
    """Smooth, since one ReLU that rounding flips moves the third loss by 3e-5."""
    net = paddle.vision.models.resnet18(num_classes=10)
    for layer in net.sublayers(include_self=True):
        if hasattr(layer, "relu"):
            layer.relu = nn.GELU()
    return Supervised(net)


@case(x=(3, 32, 32), y=((), 10), rate=1e-3)
def resnet18():
    return _in_float64(paddle.vision.models.resnet18(num_classes=10))


@case(x=(3, 32, 32), y=((), 10), rate=1e-5)
def resnet50():
    return _in_float64(paddle.vision.models.resnet50(num_classes=10))


@case(x=(1, 28, 28), y=((), 10), rate=1e-3)
def lenet():
    return Supervised(paddle.vision.models.LeNet())


@case(x=(3, 32, 32), y=((), 10), rate=1e-3)
def mobilenet():
    net = paddle.vision.models.mobilenet_v3_small(scale=0.5, num_classes=10)
    net.classifier[2].p = 0.0
    return _in_float64(net)


def _encoded(net, x):
    return net.head(net.encoder(net.table(x)))


def _encoded_causally(net, x):
    length = paddle.shape(x)[1]
    hidden = net.table(x) + net.positions(paddle.arange(length))
    mask = paddle.tril(paddle.ones([length, length])).astype("bool")
    return net.head(net.encoder(hidden, mask))


def _encoder(function, **settings):
    layer = nn.TransformerEncoderLayer(16, 4, 24, dropout=0.0, **settings)
    tables = {"table": nn.Embedding(30, 16, padding_idx=0), "positions": nn.Embedding(7, 16)}
    encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(16))
    return Supervised(Formula(function, **tables, encoder=encoder, head=nn.Linear(16, 30)))


@case(x=((7,), 30), y=((7,), 30))
def encoder():
    return _encoder(_encoded)


@case(x=((7,), 30), y=((7,), 30))
def causal_encoder():
    return _encoder(_encoded_causally, activation="gelu", normalize_before=True)


def _translated(net, x):
    return net.transformer(x, x[:, :3]).mean(axis=1)


@case(x=(5, 8), y=(8,))
def transformer():
    net = Formula(_translated, transformer=nn.Transformer(8, 2, 1, 1, 12, dropout=0.0))
    return Supervised(net, F.mse_loss)


@case(x=(4, 5), y=(5,))
def norms():
    layers = [nn.BatchNorm1D(4, momentum=0.7), nn.Tanh(), nn.GroupNorm(2, 4), nn.InstanceNorm1D(4)]
    layers += [nn.BatchNorm1D(5, data_format="NLC"), nn.Flatten(), nn.Linear(20, 5)]
    return Supervised(nn.Sequential(*layers, nn.BatchNorm1D(5, use_global_stats=True)), F.mse_loss)


class Branches(nn.Layer):
    """Each function reads a parameter of its own, whose update shows its gradient."""

    def __init__(self, functions):
        super().__init__()
        self.functions = list(functions.values())
        start = nn.initializer.Uniform(0.5, 1.5)
        self.factors = nn.ParameterList(
            self.create_parameter([4, 6, 6], paddle.ParamAttr(name, start)) for name in functions
        )

    def forward(self, x):
        losses = []
        for function, factor in zip(self.functions, self.factors.parameters()):  # noqa: B905
            losses.append(paddle.sin(function(x * factor) + 1).mean())
        each = paddle.stack(losses)
        return each.sum(), each


for _family in ("elementwise", "shapes", "layers"):
    _functions = getattr(operations, _family.upper())
    CASES[_family] = lambda functions=_functions: Branches(functions), {"x": (4, 6, 6)}, 0.5, True


def _draw(generator, description):
    if description and isinstance(description[0], tuple):
        return generator.integers(description[1], size=(STEPS * BATCH, *description[0]))
    return generator.standard_normal((STEPS * BATCH, *description), np.float32)


def _state(model, stage):
    return {f"{stage}/{value.name}": value.numpy() for value in model.state_dict().values()}


def _widen(model):
    for value in model.state_dict().values():
        wide = value.astype("float64")
        value.value().get_tensor()._share_data_with(wide.value().get_tensor())


def _train(model, batches, rate):
    optimizer = paddle.optimizer.SGD(rate, model.parameters())
    for batch in batches:
        loss, prediction = model(*batch)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        yield float(loss), prediction.numpy()


def _build(make):
    paddle.seed(5)
    with paddle.utils.unique_name.guard():
        return make()


def _drop_stack_traces(path):
    """They hold this machine's paths, and are most of the file."""
    program = framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for op in program.blocks[0].ops:
        for attribute in op.attrs:
            if attribute.name == "op_callstack":
                attribute.ClearField("strings")
    path.write_bytes(program.SerializeToString())


def write(folder, name):
    make, inputs, rate, wide = CASES[name]
    generator = np.random.default_rng(7)
    data = {key: _draw(generator, description) for key, description in inputs.items()}
    specs = [paddle.static.InputSpec([None, *v.shape[1:]], v.dtype, k) for k, v in data.items()]
    model = _build(make)
    results = {f"data/{key}": value for key, value in data.items()} | _state(model, "initial")
    paddle.jit.save(model, f"{folder}/{name}", specs)
    if not operations.IS_PIR:
        _drop_stack_traces(Path(folder) / f"{name}.pdmodel")
    if name != "slope":
        loaded = paddle.jit.load(f"{folder}/{name}")
        loaded.eval()
        results["inference"] = loaded(*(paddle.to_tensor(v[:BATCH]) for v in data.values()))[
            1
        ].numpy()
    if wide:
        _widen(model)
        data = {k: v.astype(np.float64) if v.dtype == np.float32 else v for k, v in data.items()}
    batches = zip(*(map(paddle.to_tensor, np.split(v, STEPS)) for v in data.values()))  # noqa: B905
    losses, predictions = zip(*_train(model, batches, rate))  # noqa: B905
    results |= _state(model, "trained") | {"losses": losses, "prediction": predictions[-1]}
    np.savez(f"{folder}/{name}.npz", rate=rate, **results)


if __name__ == "__main__":
    for chosen in sys.argv[2:]:
        write(sys.argv[1], chosen)
