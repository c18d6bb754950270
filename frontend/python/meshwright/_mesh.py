"""Ranks in a grid with named axes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from meshwright import _native
from meshwright._arrays import Array
from meshwright._errors import error
from meshwright._mesh_picture import mesh_picture

_AXIS_NAME = re.compile(r"(?!_$|ranks$)[A-Za-z_]\w*", re.ASCII)


class ProcessMesh:
    """`ProcessMesh([[0, 1], [2, 3]], dim_names=["dp", "tp"])`, or `ProcessMesh("dp=2, tp=2")`."""

    def __init__(
        self,
        mesh: Any = None,
        dim_names: Sequence[str] | None = None,
        shape: Sequence[int] | None = None,
        process_ids: Sequence[int] | None = None,
    ) -> None:
        if isinstance(mesh, str):
            axes = [re.fullmatch(r"\s*(\w+)\s*=\s*(\d+)\s*", axis) for axis in mesh.split(",")]
            if not all(axes):
                raise error(f'cannot read the mesh "{mesh}"; write it like "dp=2, tp=4"')
            dim_names = [axis[1] for axis in axes if axis]
            mesh, shape = None, [int(axis[2]) for axis in axes if axis]
        self._ranks = _grid(mesh, shape, process_ids)
        names = [f"d{axis}" for axis in range(self.ndim)] if dim_names is None else list(dim_names)
        if isinstance(dim_names, str) or not len(set(names)) == len(names) == self.ndim:
            raise error(f"a mesh of shape {self.shape} needs a list of {self.ndim} distinct names")
        for name in names:
            if not isinstance(name, str) or not _AXIS_NAME.fullmatch(name):
                raise error(f"{name!r} cannot name a mesh axis; use a word such as 'dp'")
        self._names = tuple(names)
        # The mesh on which tensors really lie. It is another one for `mesh["name"]`.
        self._whole = self

    @property
    def mesh(self) -> Array:
        return self._ranks.copy()

    @property
    def shape(self) -> list[int]:
        return list(self._ranks.shape)

    @property
    def ndim(self) -> int:
        return self._ranks.ndim

    @property
    def size(self) -> int:
        return self._ranks.size

    @property
    def dim_names(self) -> list[str]:
        return list(self._names)

    @property
    def process_ids(self) -> list[int]:
        return [int(rank) for rank in self._ranks.flat]

    def _axis(self, dim: str | int) -> int:
        if dim in self._names:
            return self._names.index(dim)
        if isinstance(dim, int) and -self.ndim <= dim < self.ndim:
            return dim % self.ndim
        raise error(f"the mesh has no axis {dim!r}; its axes are {', '.join(self._names)}")

    def get_dim_size(self, dim: str | int) -> int:
        return self.shape[self._axis(dim)]

    def get_mesh_with_dim(self, dim_name: str, index: int | None = None) -> ProcessMesh:
        """With that axis first, and then with `index` taken along it."""
        axis = self._axis(dim_name)
        names = [self._names[axis], *self._names[:axis], *self._names[axis + 1 :]]
        moved = ProcessMesh(np.moveaxis(self._ranks, axis, 0), names)
        return moved if index is None else moved[index]

    def __getitem__(self, index: str | int | slice | tuple[int | slice, ...]) -> ProcessMesh:
        """A sub-mesh. A name gives that axis: a tensor on it is replicated over the other axes."""
        if isinstance(index, str):
            here = np.argwhere(self._ranks == _native.process_rank())
            through: list[Any] = list(here[0]) if len(here) else [0] * self.ndim
            through[self._axis(index)] = slice(None)
            line = ProcessMesh(self._ranks[tuple(through)], [index])
            line._whole = self._whole
            return line
        items = index if isinstance(index, tuple) else (index,)
        ranks = self._ranks[items]
        dropped = {axis for axis, item in enumerate(items) if not isinstance(item, slice)}
        names = [name for axis, name in enumerate(self._names) if axis not in dropped]
        return ProcessMesh(ranks, names) if names else ProcessMesh([ranks])

    def __contains__(self, rank: int) -> bool:
        return rank in self.process_ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProcessMesh) and np.array_equal(self._ranks, other._ranks)

    def __hash__(self) -> int:
        return hash((self._ranks.shape, self._ranks.tobytes()))

    def __repr__(self) -> str:
        return f"ProcessMesh({self._ranks.tolist()}, dim_names={self.dim_names})"

    def _repr_svg_(self) -> str:
        return mesh_picture(self).svg

    def _text(self) -> str:
        whole = self._whole
        axes = [f"{name}={size}" for name, size in zip(whole._names, whole.shape, strict=True)]
        if whole.process_ids != list(range(whole.size)):
            axes.append(f"ranks {whole.process_ids}")
        return f"#dist.mesh<{', '.join(axes)}>"


def _grid(mesh: Any, shape: Sequence[int] | None, process_ids: Sequence[int] | None) -> Array:
    try:
        if mesh is None and shape is not None:
            mesh = np.arange(np.prod(shape)) if process_ids is None else process_ids
            mesh = np.reshape(mesh, shape)
        ranks = np.array(mesh, ndmin=1)
    except ValueError as cause:
        raise error(f"the ranks of a mesh must form a grid: {cause}") from None
    if ranks.dtype.kind not in "iu" or not ranks.size or ranks.min() < 0:
        raise error(f"a mesh is a grid of ranks, which count from 0, and not {mesh!r}")
    if len(np.unique(ranks)) < ranks.size:
        raise error(f"the mesh {ranks.tolist()} holds a rank twice; give each one place")
    return ranks.astype(np.int64)


_default: ProcessMesh | None = None


def set_mesh(mesh: ProcessMesh | None) -> None:
    """Sets the mesh of the parallel layers and annotations that name none."""
    global _default  # noqa: PLW0603
    _default = mesh


def get_mesh() -> ProcessMesh | None:
    return _default


def mesh_or_default(mesh: ProcessMesh | None) -> ProcessMesh:
    mesh = _default if mesh is None else mesh
    if not isinstance(mesh, ProcessMesh):
        raise error(f"expected a ProcessMesh, and got {mesh!r}; pass one, or call set_mesh()")
    return mesh
