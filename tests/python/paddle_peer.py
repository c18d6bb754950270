"""PaddlePaddle's results on one device. It runs as a script, apart from the tests' packages."""

import sys

import numpy as np
import paddle


def _parameter(value):
    made = paddle.create_parameter(value.shape, str(value.dtype))
    made.set_value(value)
    return made


def derivative_sums(data, with_norm):
    paddle.framework.core.set_prim_eager_enabled(with_norm)
    weights = [_parameter(data["first"]), _parameter(data["second"])]
    optimizer = paddle.optimizer.SGD(0.1, weights)
    for batch in np.split(data["x"], 5):
        x = paddle.to_tensor(batch, stop_gradient=False)
        y = paddle.tanh(x) @ weights[0] @ weights[1]
        if with_norm:
            y = paddle.linalg.norm(y.unsqueeze(1), p=2, axis=-1)
        (slope,) = paddle.grad(y, x, create_graph=True)
        (bend,) = paddle.grad(slope, x, retain_graph=True, create_graph=False)
        total = y + slope + bend
        total.backward()
        optimizer.step()
        optimizer.clear_grad()
        yield total.numpy()


def local_losses(data):
    """In float64, as an oracle: two float32 runs of this size differ by more than either errs."""
    names = [f"{layer}.{kind}" for layer in range(3) for kind in ("weight", "bias")]
    state = [_parameter(np.ascontiguousarray(data[name].T, np.float64)) for name in names]
    clip = paddle.nn.ClipGradByGlobalNorm(1.0)
    optimizer = paddle.optimizer.AdamW(1e-3, parameters=state, weight_decay=1e-5, grad_clip=clip)
    for x, labels in zip(np.split(data["x"], 11), np.split(data["labels"], 11), strict=True):
        hidden = paddle.to_tensor(x, "float64")
        for weight, bias in zip(state[::2], state[1::2], strict=True):
            hidden = hidden @ weight + bias
        errors = (paddle.nn.functional.relu(hidden)[:, :1] - paddle.to_tensor(labels * 1.0)).abs()
        losses = paddle.stack([errors[:8].sum(), errors[24:].sum()]) / (8 + 1e-8)
        losses.mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        yield losses.numpy()


def tied_chain(data, method):
    """Each step's summed loss, and then the weights. The last layer has the first one's weight."""
    weights = [_parameter(weight) for weight in data["weights"]]
    make = paddle.optimizer.AdamW if method == "adamw" else paddle.optimizer.SGD
    optimizer = make(float(data["lr"]), parameters=weights)
    for batch, targets in zip(data["x"], data["y"], strict=True):
        total = 0
        for sample, target in zip(batch, targets, strict=True):
            hidden = paddle.to_tensor(sample[None])
            for weight in [*weights, weights[0]]:
                hidden = paddle.matmul(hidden, weight, transpose_y=True)
            loss = paddle.nn.functional.mse_loss(hidden, paddle.to_tensor(target[None]))
            loss.backward()
            total += float(loss)
        optimizer.step()
        optimizer.clear_grad()
        yield np.array([total])
    yield from (weight.numpy().ravel() for weight in weights)


def convolutions(data):
    """Each step's losses by micro-batch, and then the state. In float64, as an oracle."""
    functional = paddle.nn.functional
    names = [f"{layer}.{kind}" for layer in (0, 3, 6, 8, 10, 14) for kind in ("weight", "bias")]
    state = [_parameter(data[name].astype(np.float64)) for name in names]
    optimizer = paddle.optimizer.AdamW(1e-3, parameters=state, weight_decay=1e-5)
    for rate in data["rates"]:
        optimizer.set_lr(float(rate))
        for images, labels in zip(data["x"], data["labels"], strict=True):
            hidden = paddle.to_tensor(images, "float64")
            for layer, (stride, padding) in enumerate([(4, 5), (1, 2), (1, 1), (1, 1), (1, 1)]):
                weight, bias = state[2 * layer : 2 * layer + 2]
                hidden = functional.relu(functional.conv2d(hidden, weight, bias, stride, padding))
                if layer in (0, 1, 4):
                    hidden = functional.max_pool2d(hidden, 2, 2)
            weight, bias = state[-2:]
            logits = hidden.reshape([-1, weight.shape[1]]) @ weight.T + bias
            loss = functional.cross_entropy(logits, paddle.to_tensor(labels))
            (loss / len(data["x"])).backward()
            yield np.array([float(loss)])
        optimizer.step()
        optimizer.clear_grad()
    yield from (value.numpy().ravel() for value in state)


if __name__ == "__main__":
    case, source, destination = sys.argv[1:]
    given = np.load(source)
    if case == "convolutions":
        results = np.concatenate(list(convolutions(given)))
    elif case in ("adamw", "sgd"):
        results = np.concatenate(list(tied_chain(given, case)))
    else:
        steps = local_losses(given) if case == "local" else derivative_sums(given, case == "norm")
        results = np.stack(list(steps))
    np.save(destination, results)
