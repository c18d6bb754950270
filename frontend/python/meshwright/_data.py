"""Batches from a dataset, of which each process reads only its own rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from meshwright import _native
from meshwright._arrays import Array, as_array, as_data, is_array
from meshwright._errors import error, user_line
from meshwright._mesh import ProcessMesh
from meshwright._placements import Replicate, Shard, sharding_text
from meshwright._sharding import Mark, ShardedArray
from meshwright._starts import current_seed
from meshwright._trees import leaves, map_with_paths, rebuilt


class TensorDataset:
    """Sample i is row i of each array. As in Paddle, the arrays may come in one list."""

    def __init__(self, *arrays: Any) -> None:
        if len(arrays) == 1 and isinstance(arrays[0], list) and all(map(is_array, arrays[0])):
            arrays = tuple(arrays[0])
        self._arrays = tuple(map(as_array, arrays))
        if len({array.shape[:1] for array in self._arrays}) != 1 or not self._arrays[0].ndim:
            raise error("a TensorDataset needs arrays that have equally many rows")

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, index: Any) -> tuple[Array, ...]:
        return tuple(array[index] for array in self._arrays)


class DataLoader:
    """Stacks `dataset[i]`, which is an array or a tuple or a dictionary of them.

    The order of a shuffled epoch follows from the seed and the epoch's number alone. Each pass
    starts the next epoch; `set_epoch` resumes at another.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        if batch_size < 1:
            raise error(f"batch_size is {batch_size}; it must be at least 1")
        self.dataset, self.batch_size = dataset, batch_size
        self.shuffle, self.drop_last = shuffle, drop_last
        self.seed = current_seed() if seed is None else seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def _next_epoch(self) -> list[Array]:
        """The samples of each batch."""
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([self.seed % 2**64, self.epoch]).shuffle(order)
        self.epoch += 1
        size = self.batch_size
        return [order[batch * size : (batch + 1) * size] for batch in range(len(self))]

    def _read(self, indices: Array) -> Any:
        if isinstance(self.dataset, TensorDataset):
            return self.dataset[indices]
        samples = [self.dataset[int(index)] for index in indices]
        columns = zip(*map(leaves, samples), strict=True)
        return rebuilt(samples[0], (np.stack([*map(as_data, column)]) for column in columns))

    def __iter__(self) -> Iterator[Any]:
        return map(self._read, self._next_epoch())


class ShardedLoader:
    def __init__(
        self, loader: Iterable[Any], meshes: list[ProcessMesh], axes: list[str | int | None]
    ) -> None:
        self._loader = loader
        self._line = user_line()
        self._targets = [
            (mesh._whole, None if axis is None else mesh.dim_names[mesh._axis(axis)])
            for mesh, axis in zip(meshes, axes, strict=True)
        ]

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)  # type: ignore[attr-defined]

    def __call__(self) -> Iterator[Any]:
        return iter(self)

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self._loader, DataLoader) and _native.process_count() > 1:
            return map(self._read_own_rows, self._loader._next_epoch())
        return (self._marked(batch, as_array, None) for batch in self._loader)

    def _own_rows(self, count: int) -> range:
        """What this process needs, of all the batch's items."""
        spans = []
        for mesh, axis in self._targets:
            if axis is None or mesh.size == 1:
                return range(count)
            blocks = _native.default_blocks(count, mesh.get_dim_size(axis))
            for coordinates in np.argwhere(mesh.mesh == _native.process_rank()):
                block = coordinates[mesh._axis(axis)]
                spans += [sum(blocks[:block]), sum(blocks[: block + 1])]
        return range(min(spans, default=0), max(spans, default=0))

    def _read_own_rows(self, indices: Array) -> Any:
        assert isinstance(self._loader, DataLoader)
        rows = self._own_rows(len(indices))

        def widened(own: Array) -> Array:
            # The system gives memory only to the pages that are written.
            whole = np.zeros((len(indices), *own.shape[1:]), own.dtype)
            whole[rows.start : rows.stop] = own[: len(rows)]
            return whole

        # A process with no rows still needs one sample, for its shapes.
        own = self._loader._read(indices[rows.start : rows.stop] if rows else indices[:1])
        return self._marked(own, widened, rows)

    def _marked(self, batch: Any, whole: Callable[[Any], Array], rows: range | None) -> Any:
        def mark(path: str, item: Any) -> Any:
            if not is_array(item):
                return item
            first = path.partition(".")[0]
            place = [*map(str, batch)].index(first) if isinstance(batch, dict) else int(first or 0)
            if 1 < len(self._targets) <= place:
                raise error(
                    f"a batch has more items than the {len(self._targets)} meshes", self._line
                )
            mesh, axis = self._targets[place if len(self._targets) > 1 else 0]
            array = whole(item)
            splits = [name == axis and array.ndim > 0 for name in mesh.dim_names]
            placements = [Shard(0) if split else Replicate() for split in splits]
            text = sharding_text(mesh, placements, array.shape)
            return ShardedArray(array, Mark(text, self._line), rows)

        return map_with_paths(mark, batch)


def shard_dataloader(
    dataloader: Iterable[Any],
    meshes: ProcessMesh | Sequence[ProcessMesh],
    shard_dims: str | int | Sequence[str | int | None] | None = None,
) -> ShardedLoader:
    """Marks each batch as split by rows over the mesh axis `shard_dims`, or else as replicated.

    With several meshes, a batch's item i goes to mesh i. The loader's batch size is the global one.
    Under a launcher, a process reads only its own samples of a `meshwright.DataLoader`; any other
    loader must give each process the same whole batches.
    """
    listed = [meshes] if isinstance(meshes, ProcessMesh) else list(meshes)
    is_one = shard_dims is None or isinstance(shard_dims, str | int)
    axes: list[Any] = [shard_dims] * len(listed) if is_one else list(shard_dims)  # type: ignore[arg-type]
    if not listed or len(axes) != len(listed):
        raise error(f"there are {len(listed)} meshes and {len(axes)} shard_dims; give one for each")
    return ShardedLoader(dataloader, listed, axes)
