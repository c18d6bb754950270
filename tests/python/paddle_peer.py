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


if __name__ == "__main__":
    case, source, destination = sys.argv[1:]
    given = np.load(source)
    steps = local_losses(given) if case == "local" else derivative_sums(given, case == "norm")
    np.save(destination, np.stack(list(steps)))
