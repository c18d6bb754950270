"""Paddle's tensor-parallel layers, as ordinary layers with marks. Their weights are [in, out].

`mp_group` is the mesh axis that they split over, such as `mesh["mp"]`. By default it is the axis
"mp" or "tp" of the mesh that `set_mesh` gave. Every shape is a global one.
"""

from __future__ import annotations

from typing import Any

from meshwright._errors import error
from meshwright._mesh import ProcessMesh, mesh_or_default
from meshwright._placements import Shard
from meshwright._sharding import shard_tensor
from meshwright._state import Parameter
from meshwright._tensor import Tensor
from meshwright._tracing import TensorLike, as_tensor
from meshwright.nn import functional, init
from meshwright.nn._module import Layer


class _Parallel(Layer):
    def _split(self, shape: list[int], dim: int, mp_group: ProcessMesh | None, dtype: Any) -> None:
        mesh = mesh_or_default(mp_group)
        named = [name for name in mesh.dim_names if mesh.ndim == 1 or name in ("mp", "tp")]
        if not named:
            raise error(f"say which of the axes {mesh.dim_names} to use, as mp_group=mesh[NAME]")
        self.mp_group = mesh[named[0]]
        weight = init.xavier_uniform_(Parameter.zeros(shape, dtype))
        self.weight = shard_tensor(weight, self.mp_group, [Shard(dim)])

    def _marked(self, x: Tensor, first: str, last: str) -> Tensor:
        """The other dimensions are left open, for other axes such as the batch's."""
        entries = [first, *["?"] * (x.ndim - 2), last][-x.ndim :]
        return shard_tensor(x, self.mp_group, ", ".join(entries))

    @property
    def _axis(self) -> str:
        return self.mp_group.dim_names[0]


class VocabParallelEmbedding(_Parallel):
    """Each rank holds some rows of the table."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mp_group: ProcessMesh | None = None,
        dtype: Any = None,
    ) -> None:
        self._split([num_embeddings, embedding_dim], 0, mp_group, dtype)

    def forward(self, ids: TensorLike) -> Tensor:
        return self._marked(functional.embedding(ids, self.weight), "?", "_")


class ColumnParallelLinear(_Parallel):
    """Each rank computes some output features, and keeps them unless `gather_output` is set."""

    _sequence = "?"

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        has_bias: bool = True,
        gather_output: bool = True,
        mp_group: ProcessMesh | None = None,
        dtype: Any = None,
    ) -> None:
        self._split([in_features, out_features], 1, mp_group, dtype)
        self.gather_output = gather_output
        self.bias = None
        if has_bias:
            self.bias = shard_tensor(
                Parameter.zeros(out_features, dtype), self.mp_group, [Shard(0)]
            )

    def forward(self, x: TensorLike) -> Tensor:
        y = as_tensor(x) @ self.weight
        if self.gather_output:
            y = self._marked(y, self._sequence, self._axis)
        y = y if self.bias is None else y + self.bias
        return self._marked(y, self._sequence, "_" if self.gather_output else self._axis)


class RowParallelLinear(_Parallel):
    """Each rank reads some input features. The compiler splits an input that is not split yet."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        has_bias: bool = True,
        input_is_parallel: bool = False,
        mp_group: ProcessMesh | None = None,
        dtype: Any = None,
    ) -> None:
        self._split([in_features, out_features], 0, mp_group, dtype)
        self.bias = Parameter.zeros(out_features, dtype) if has_bias else None

    def _reduced(self, y: Tensor) -> Tensor:
        return self._marked(y, "?", "_")

    def forward(self, x: TensorLike) -> Tensor:
        y = self._reduced(as_tensor(x) @ self.weight)
        return y if self.bias is None else y + self.bias


class ColumnSequenceParallelLinear(ColumnParallelLinear):
    """Takes [sequence, batch, features] split along the sequence, and gathers that."""

    _sequence = "_"

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        has_bias: bool = True,
        gather_output: bool = False,
        mp_group: ProcessMesh | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in_features, out_features, has_bias=has_bias, mp_group=mp_group, dtype=dtype
        )
        self.gather_output = gather_output


class RowSequenceParallelLinear(RowParallelLinear):
    """Reduces and scatters its output along the sequence, which is dimension 0."""

    def _reduced(self, y: Tensor) -> Tensor:
        return self._marked(y, self._axis, "_")
