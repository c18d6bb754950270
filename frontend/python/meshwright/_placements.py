"""Placements, with an entry per mesh axis, and the compiler's shardings, with one per dimension."""

from __future__ import annotations

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from meshwright import _native
from meshwright._errors import error
from meshwright._mesh import ProcessMesh


class ReduceType(enum.StrEnum):
    """Paddle's names for the reductions of a Partial."""

    kRedSum = "sum"  # noqa: N815
    kRedMax = "max"  # noqa: N815
    kRedMin = "min"  # noqa: N815
    kRedProd = "prod"  # noqa: N815
    kRedAvg = "avg"  # noqa: N815


class Placement:
    """What one mesh axis does to a tensor."""

    def is_shard(self, dim: int | None = None) -> bool:
        return isinstance(self, Shard) and dim in (None, self.dim)

    def is_replicated(self) -> bool:
        return isinstance(self, Replicate)

    def is_partial(self) -> bool:
        return isinstance(self, Partial)


@dataclass(frozen=True)
class Replicate(Placement):
    pass


@dataclass(frozen=True)
class Shard(Placement):
    """Splits `dim`. Of several axes on one dimension, the lowest `shard_order` cuts first.

    With `split_factor` f, each of f equal parts is split by itself, as fused q/k/v weights need.
    """

    dim: int
    shard_order: int = 0
    split_factor: int = 1


@dataclass(frozen=True)
class Partial(Placement):
    """The value is this reduction of what the ranks hold."""

    reduce_type: str = "sum"

    def __post_init__(self) -> None:
        if self.reduce_type not in list(ReduceType):
            raise error(f"{self.reduce_type!r} is no reduction; use {', '.join(ReduceType)}")
        object.__setattr__(self, "reduce_type", str(self.reduce_type))


# A string is a plan's spec, such as "dp, _". So is a list of its entries, such as ("dp", None).
Placements: TypeAlias = Placement | Sequence[Placement] | str | Sequence[str | Sequence[str] | None]


def _is_spec_entry(entry: object) -> bool:
    names = entry if isinstance(entry, tuple | list) else [entry]
    return entry is None or all(isinstance(name, str) for name in names)


def _spec_entry(entry: Any) -> str:
    return entry if isinstance(entry, str) else "*".join(entry or "_")


def _entry(cuts: list[tuple[str, Shard]], size: int) -> str:
    axes = "*".join(name for name, _ in sorted(cuts, key=lambda cut: cut[1].shard_order)) or "_"
    factors = [shard.split_factor for _, shard in cuts if shard.split_factor != 1]
    if not factors:
        return axes
    if len(factors) > 1 or factors[0] < 1 or size % factors[0]:
        raise error(
            f"one axis of a dimension may have a split_factor, which must divide its size; here "
            f"the size is {size} and the factors are {factors}"
        )
    return f"({factors[0]}, {size // factors[0]}:{axes})"


def sharding_text(mesh: ProcessMesh, placements: Placements, shape: Sequence[int]) -> str:
    if isinstance(placements, tuple | list) and placements and all(map(_is_spec_entry, placements)):
        placements = ", ".join(map(_spec_entry, placements))
    if isinstance(placements, str):
        if "None" in re.findall(r"\w+", placements) and "None" not in mesh.dim_names:
            mended = placements.replace("None", "_")
            raise error(f'a spec has _ for a dimension that is whole; write "{mended}"')
        if not re.fullmatch(r"[\w\s,*?(){}:]*", placements, re.ASCII):
            raise error(f'cannot read the spec "{placements}"; write it like "dp, _"')
        return f"#dist.sharding<{mesh._text()}, [{placements}]>"
    entries = list(placements) if isinstance(placements, Sequence) else [placements]
    if len(entries) > mesh.ndim or not all(isinstance(entry, Placement) for entry in entries):
        raise error(
            f"expected a Shard, Replicate or Partial for each of the axes {mesh.dim_names}, "
            f"and got {placements!r}"
        )
    cuts: list[list[tuple[str, Shard]]] = [[] for _ in shape]
    partial: dict[str, str] = {}
    for name, entry in zip(mesh.dim_names, entries, strict=False):
        if isinstance(entry, Partial):
            partial[name] = entry.reduce_type
        elif isinstance(entry, Shard):
            if not -len(shape) <= entry.dim < len(shape):
                raise error(
                    f"a tensor of shape {list(shape)} has no dimension {entry.dim} to split"
                )
            cuts[entry.dim].append((name, entry))
    if len(kinds := set(partial.values())) > 1:
        raise error(f"a value is partial by one reduction, not by {' and '.join(sorted(kinds))}")
    dims = ", ".join(map(_entry, cuts, shape))
    suffix = f", partial {kinds.pop()} {'*'.join(partial)}" if partial else ""
    return f"#dist.sharding<{mesh._text()}, [{dims}]{suffix}>"


@dataclass(frozen=True)
class Layout:
    mesh: ProcessMesh | None
    placements: list[Placement]
    local_shapes: dict[int, tuple[int, ...]]

    @classmethod
    def from_native(cls, sharding: _native._Sharding) -> Layout:
        names, sizes, ranks, dims, partial, reduction, shapes = sharding
        placements: list[Placement] = [
            Partial(reduction) if axis in partial else Replicate() for axis in range(len(names))
        ]
        for dim, factors in enumerate(dims):
            cuts, whole = [], 1
            for size, axes in factors:
                for axis in axes:
                    cuts.append((axis, whole))
                    whole = 1
                whole *= 1 if axes else size
            for order, (axis, factor) in enumerate(cuts):
                placements[axis] = Shard(dim, 0 if cuts == sorted(cuts) else order, factor)
        mesh = ProcessMesh(dim_names=names, shape=sizes, process_ids=ranks) if names else None
        return cls(mesh, placements, dict(zip(ranks, map(tuple, shapes), strict=True)))
