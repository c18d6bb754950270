"""The benchmark's pinn on one rank. It has derivatives, which no ONNX export holds."""

import sys

import numpy as np

from harness import TOOLS


def write_mlir(sizes, shapes, lr, path):
    sys.path.append(str(TOOLS.parent / "python"))
    import meshwright as mw
    from bench import pinn
    from bench.workloads import WORKLOADS

    model = pinn.Pinn(WORKLOADS["pinn-dp"], **sizes)
    model.mesh = mw.ProcessMesh([0], dim_names=["dp"])
    batch = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    mw.Trainer(model, mw.optim.AdamW(lr=lr)).save_mlir(path, **batch)
