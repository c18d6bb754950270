"""A mistake is an exception that names the user's line, the cause and the remedy."""

import numpy as np
import pytest
import torch

import meshwright as mw
from meshwright import nn
from support import PAIR, marked_lines

X = np.ones((5, 3), np.float32)
LINEAR = nn.Linear(4, 2)
FOREIGN = torch.nn.Linear(3, 3)


def _local(function):
    return lambda x: mw.local_map(function, "x")(mw.shard_tensor(x, PAIR, "x"))


# Each is on a line of its own.
MISTAKES = [
    (lambda x: x + x.T, "broadcast"),
    (lambda x: x @ x, "[5, 3]"),
    (lambda x: x.reshape(4, -1), "[5, 3]"),
    (lambda x: x.sum(2), "2"),
    (lambda x: x.transpose(0, -3), "no dimension -3"),
    (lambda x: x.expand(3), "[3]"),
    (lambda x: x.split([2, 2]), "5"),
    (lambda x: mw.zeros(-1), "[-1]"),
    (lambda x: mw.cat([]), "empty"),
    (lambda x: mw.einsum("ij,ij,k->", x, x), "operands"),
    (lambda x: x[5], "index 5 is outside dimension 0"),
    (lambda x: x[0, 0, 0], "too many indices"),
    (lambda x: x[x > 0], "where(mask"),
    (lambda x: x[x], "integers"),
    (lambda x: x & x, "booleans"),
    (lambda x: x.astype("complex64"), "complex64"),
    (lambda x: LINEAR(x), "[2, 4]"),  # noqa: PLW0108
    (lambda x: nn.Linear(3, 3)(x), "make the layer once"),  # noqa: PLW0108
    (lambda x: nn.functional.conv2d(x, x), "needs 4 sizes"),
    (lambda x: x if x.sum() > 0 else -x, "where(condition"),
    (lambda x: int(x.sum()), "astype"),
    (lambda x: float(x.sum()), "return the tensor"),
    (lambda x: x.sum().item(), "return the tensor"),
    (lambda x: np.asarray(x), "return the tensor"),  # noqa: PLW0108
    (lambda x: x.sum().backward(), "return the loss"),
    (lambda x: mw.grad(x, x.long()), "only floats have derivatives"),
    (lambda x: mw.grad(x.argmax(), x), "only floats have derivatives"),
    (lambda x: mw.grad(x.detach(), x), "does not depend"),
    (lambda x: mw.grad([x, x], [x, LINEAR.bias]), "does not depend on 'bias'"),
    (lambda x: mw.grad(mw.sin), "grad(f(x), x)"),
    (lambda x: FOREIGN(x), "from_torch"),  # noqa: PLW0108
    (lambda x: torch.sin(x), "PyTorch's sin"),  # noqa: PLW0108
    (lambda x: FOREIGN.bias * x, "nothing would train it"),
    (lambda x: x @ FOREIGN.weight.T, "nothing would train it"),
    (lambda x: x.T.reshape(-1).__setitem__(0, 1), "may be a copy"),
    (lambda x: mw.shard_tensor(x, PAIR, "None, x"), '"_, x"'),
    (lambda x: mw.grad(x, X), "to_tensor"),
    (lambda x: mw.grad(x, x, X.T), "make them equal"),
    (lambda x: mw.laplacian(x.T, x, batch_dims=1), "batch_dims=1"),
    (lambda x: mw.shard_tensor(x, PAIR, [mw.Shard(2)]), "no dimension 2"),
    (lambda x: mw.shard_tensor(x, PAIR, "x, x"), "used twice"),
    (lambda x: mw.shard_tensor(x, PAIR, "y"), "no axis 'y'"),
    (lambda x: mw.shard_tensor(x, PAIR, "_, _, x"), "3 entries"),
    (lambda x: mw.shard_tensor(x, PAIR, "x]> //"), "cannot read the spec"),
    (lambda x: mw.shard_tensor(x, PAIR, [mw.Shard(0, split_factor=2)]), "must divide"),
    (lambda x: mw.ProcessMesh([0, 0]), "twice"),
    (lambda x: mw.all_reduce(x), "belongs in a local_map"),  # noqa: PLW0108
    (lambda x: x * mw.get_rank(), "inside a local_map"),
    (_local(lambda x: x if mw.axis_index() else -x), "where(condition"),
    (_local(lambda x: mw.all_reduce(x)), "do not fit together"),  # noqa: PLW0108
    (_local(lambda x: mw.all_reduce(x.sum()) if len(x) == 3 else x), "same collectives"),
    (_local(lambda x: mw.ring_shift(x, shift=-1)), "pad them to one shape"),
    (_local(lambda x: mw.all_gather(x, "y")), "no axis 'y'"),
]


@pytest.mark.parametrize(("mistake", "mention"), MISTAKES, ids=[text for _, text in MISTAKES])
def test_a_mistake_in_a_trace_names_its_line(mistake, mention):
    inner = [cell.cell_contents for cell in mistake.__closure__ or ()]
    line = next(filter(callable, inner), mistake).__code__.co_firstlineno
    with pytest.raises(mw.Error) as caught:
        mw.run(mistake, X)
    assert mention in str(caught.value)
    assert (caught.value.filename, caught.value.lineno) == (__file__, line)


def _refused(function, action):
    with pytest.raises(mw.Error) as caught:
        action()
    for place in marked_lines(function):
        assert place in str(caught.value)
    return str(caught.value)


def test_an_error_in_a_layer_has_its_path_and_leaves_the_trace_usable():
    class Block(nn.Layer):
        def __init__(self):
            self.up = nn.Linear(4, 2)

        def forward(self, x):
            return self.up(x)  # here

    model = nn.Sequential(nn.Identity(), Block())

    def recovering(x):
        assert _refused(Block, lambda: model(x)).startswith("1.up (")
        return x.sum()

    assert mw.run(recovering, X) == 15


def test_marks_that_disagree_show_both_lines():
    def on_a_parameter():
        layer = nn.Linear(4, 4)
        mw.shard_tensor(layer.weight, PAIR, [mw.Shard(0)])  # here
        mw.shard_tensor(layer.weight, PAIR, "x")
        layer.weight = mw.shard_tensor(layer.weight, PAIR, [mw.Shard(1)])  # here

    def on_a_value(x):
        y = x.sin()
        rows = mw.shard_tensor(y, PAIR, [mw.Shard(0)])  # here
        return rows + mw.shard_tensor(y, PAIR, [mw.Shard(1)])  # here

    def on_an_argument(x):
        x = mw.shard_tensor(x, PAIR, [mw.Shard(0)])  # here
        return mw.local_map(mw.sin, [mw.Shard(1)], [[mw.Shard(1)]])(x)  # here

    def on_pieces(x):
        x = mw.shard_tensor(x, PAIR, [mw.Shard(0)])
        return mw.local_map(mw.sin, [mw.Shard(1)])(x)  # here

    _refused(on_a_parameter, on_a_parameter)
    for function in (on_a_value, on_an_argument, on_pieces):
        _refused(function, lambda function=function: mw.run(function, X))


def test_a_bad_index_names_its_line_and_spoils_only_a_training_step():
    table = nn.Embedding(4, 2)

    def loss(ids):
        return table(ids).sum()  # here

    trainer = mw.Trainer(loss, mw.optim.SGD(lr=1))
    good, bad = np.array([0, 3]), np.array([0, 4])
    trainer.train_batch(good)
    state = trainer.state_dict()
    assert "4 rows of 'weight'" in _refused(loss, lambda: trainer.eval_batch(bad))
    assert trainer.train_batch(good) == pytest.approx(state["weight"][good].sum())
    _refused(loss, lambda: trainer.train_batch(bad))
    with pytest.raises(mw.Error, match="lost when a training step failed"):
        trainer.state_dict()
    trainer.load_state_dict(state)
    assert trainer.train_batch(good) == pytest.approx(state["weight"][good].sum())


def test_misuse_of_a_trainer():
    kept = []
    mw.run(lambda x: kept.append(x) or x, X)
    sgd, layer = mw.optim.SGD(), nn.Linear(3, 1)
    for action, mention in [
        (lambda: mw.run(lambda x: x + kept[0], X), "another call"),
        (lambda: layer(X), "only in a function"),
        (lambda: mw.Trainer(layer).train_batch(X), "no optimizer"),
        (lambda: mw.Trainer(lambda x: x.argmax(), sgd).train_batch(X), "a float tensor"),
        (lambda: mw.Trainer(mw.sum, sgd).train_batch(X), "train.*create_graph"),
        (lambda: mw.Trainer(layer, mw.optim.SGD(lr=-1)).train_batch(X), "at least 0"),
        (lambda: mw.Trainer(layer, sgd).train_batch(X.astype(complex)), "complex128"),
        (lambda: mw.Trainer(layer, sgd, target="tpu"), "'cpu' or 'cuda'"),
        (lambda: mw.Trainer(layer, sgd, plan="\nmesch: 1"), "plan:2"),
        (lambda: mw.Trainer(layer, sgd).train_steps(X, steps=1, batch_size=2), "whole batches"),
        (lambda: mw.optim.SGD(FOREIGN.parameters()), "from_torch"),
        (lambda: mw.run(nn.Sequential(LINEAR), X), r"^layer 0 \("),
        (lambda: mw.optim.SGD(0.1), "lr="),
        (lambda: layer.load_state_dict({"weight": X}), r"\[1, 3\]"),
        (lambda: layer.load_state_dict({"weight": X[:1]}), "lacks"),
    ]:
        with pytest.raises(mw.Error, match=mention):
            action()


def test_the_compilers_warnings_are_pythons():
    with pytest.warns(mw.CompilerWarning, match="nothing is split") as caught:
        mw.run(mw.sin, X, plan='mesh: "dp=2"')
    assert caught[0].filename == __file__
