"""Solves a Poisson problem with a physics-informed network, on two ranks.

On the unit square, -laplacian(u) = 2 pi^2 sin(pi x) sin(pi y), and u is 0 on the boundary. Run it
as `tools/dev python examples/poisson.py`, where the ranks are threads, or under `mpirun -n 2`.
"""

import numpy as np

import meshwright as mw
from meshwright import nn

STEPS = 2000
POINTS = 256
MESH = mw.ProcessMesh([0, 1], dim_names=["dp"])


class Solution(nn.Layer):
    def __init__(self, width: int = 32) -> None:
        self.net = nn.Sequential(
            nn.Linear(2, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)
        )

    def forward(self, points: mw.Tensor) -> mw.Tensor:
        x, y = points.unbind(1)
        inside: mw.Tensor = self.net(2 * points - 1)[:, 0]
        # This factor meets the boundary condition, so the loss needs only the equation.
        return 16 * x * (1 - x) * y * (1 - y) * inside


def main() -> None:
    solution = Solution()

    def residual() -> mw.Tensor:
        # Each rank draws its own half of the points, anew in each step.
        points = mw.shard_tensor(mw.rand(POINTS, 2), MESH, [mw.Shard(0)])
        source = 2 * np.pi**2 * mw.sin(np.pi * points).prod(1)
        return (mw.laplacian(solution(points), points, batch_dims=1) + source).square().mean()

    optimizer = mw.optim.Adam(lr=1e-2, schedule=mw.optim.CosineDecay(STEPS))
    losses = mw.Trainer(residual, optimizer).train_steps(steps=STEPS)

    line = np.linspace(0, 1, 101, dtype=np.float32)
    grid = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    exact = np.sin(np.pi * grid).prod(axis=1)
    error = np.linalg.norm(mw.run(solution, grid) - exact) / np.linalg.norm(exact)
    if mw.get_rank() == 0:
        print(f"loss: {losses[0]:.3g} at first, {losses[-1]:.3g} after {STEPS} steps")
        print(f"error against the exact solution: {100 * error:.4f}%")


if __name__ == "__main__":
    main()
