"""The pinn workload in our Python package. It has derivatives, which no ONNX export holds."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import meshwright as mw
from bench.workloads import DATA_FILE, LEARNING_RATE, RANKS, WEIGHTS_FILE, Workload


class Pinn(mw.nn.Layer):
    def __init__(self, workload: Workload, inputs: int, width: int, layers: int) -> None:
        super().__init__()
        sizes = [inputs, *[width] * layers, 1]
        self.layers = mw.nn.LayerList([mw.nn.Linear(*pair) for pair in itertools.pairwise(sizes)])
        self.mesh = mw.ProcessMesh(list(range(RANKS)), dim_names=[workload.axis])
        self.is_marked = workload.splits_batch
        self.nested = workload.nested

    def forward(self, x: mw.Tensor, y: mw.Tensor) -> mw.Tensor:
        if self.is_marked:
            x = mw.shard_tensor(x, self.mesh, [mw.Shard(0)])
        u = x
        *hidden, last = self.layers
        for layer in hidden:
            u = layer(u).tanh()
        u = last(u)
        if not self.nested:
            return ((mw.laplacian(u, x, batch_dims=1) - y) ** 2).mean()
        (slopes,) = mw.grad(u, x)
        curvatures = [mw.grad(slopes[:, i], x)[0][:, i : i + 1] for i in range(x.shape[1])]
        return ((sum(curvatures[1:], curvatures[0]) - y) ** 2).mean()


def write_mlir(workload: Workload, folder: Path, path: Path) -> None:
    model = Pinn(workload, **workload.sizes)
    model.load_state_dict(load_file(folder / WEIGHTS_FILE))
    batch = {
        name: np.array(rows[: workload.batch])
        for name, rows in load_file(folder / DATA_FILE).items()
    }
    mw.Trainer(model, mw.optim.AdamW(lr=LEARNING_RATE)).save_mlir(path, **batch)
