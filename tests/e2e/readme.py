"""What PyTorch makes of the README's two examples."""

import numpy as np
import onnx
import torch
from safetensors.numpy import load_file

import manual
import oracle

ADAMW = oracle.Optimizer("adamw", lr=1e-2)


class Poisson(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(2, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))

    def forward(self, x, f):
        x = x.requires_grad_()
        (slope,) = torch.autograd.grad(super().forward(x).sum(), x, create_graph=True)
        rows = [torch.autograd.grad(slope[:, i].sum(), x, create_graph=True)[0] for i in range(2)]
        # The last bias is lost in the derivative, and PyTorch would give it no gradient at all.
        return (rows[0][:, :1] + rows[1][:, 1:] + 0 * self[2].bias - f).square().mean()


class Regression(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(8, 64), torch.nn.GELU(), torch.nn.Linear(64, 1))

    def forward(self, x, y):
        return torch.nn.functional.mse_loss(super().forward(x), y)


def _starting_from(module, arrays):
    module.load_state_dict({name: torch.tensor(arrays[name]) for name in module.state_dict()})
    return module


def python_example():
    return manual.examples("README.md")[0]


def losses_in_pytorch(workspace):
    """Those that the Python example should print, from its own data and first weights."""
    setting_up = python_example().split("\ntrainer = ")[0]
    saving = '\nnp.savez("start.npz", x=x, f=f, **net.state_dict())'
    manual.shell(workspace, f"python {workspace.write('start', '.py', setting_up + saving).name}")
    start = np.load(workspace.folder / "start.npz")
    batches = [{"x": start["x"], "f": start["f"]}] * 10
    return oracle.train(_starting_from(Poisson(), start), batches, ADAMW).losses


def assert_commands_trained(workspace):
    """Judges the files that the command-line example has left."""
    stored = onnx.load(workspace.folder / "mlp.onnx").graph.initializer
    start = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in stored}
    data = load_file(workspace.folder / "data.safetensors")
    batches = [{name: np.split(data[name], 100)[step] for name in "xy"} for step in range(100)]
    reference = oracle.train(_starting_from(Regression(), start), batches, ADAMW)
    weights = load_file(workspace.folder / "weights.safetensors")
    oracle.assert_parameters_match(oracle.Run([], {}, weights), reference)
    assert "0.weight" in (workspace.folder / "report.html").read_text()
