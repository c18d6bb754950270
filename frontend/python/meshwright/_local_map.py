"""Regions that see each rank's own pieces. A body is traced once for each list of local shapes."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from meshwright import _native
from meshwright._errors import HelperThread, error, user_line
from meshwright._mesh import ProcessMesh, get_mesh
from meshwright._placements import Placement, Placements, Shard, sharding_text
from meshwright._sharding import layout_of
from meshwright._tensor import Tensor
from meshwright._tracing import Cursor, cursor, located, moved_to
from meshwright._trees import leaves, rebuilt


class _AbandonedError(BaseException):
    """Unwinds a body whose sibling has failed."""


class LocalBody:
    """One tracing of a region's function, for the positions of the mesh whose shapes are alike.

    The shape that a collective gives may depend on what the other bodies pass to it. So each body
    has a thread. Only one runs at a time, from one collective to the next.
    """

    def __init__(self, mesh: ProcessMesh, body_of_position: list[int], index: int) -> None:
        self.mesh = mesh
        self.bodies = np.reshape(body_of_position, mesh.shape)
        self.index = index
        self.result: Any = None
        self._failure: BaseException | None = None
        self._offer: tuple[object, tuple[int, ...]] | None = None
        self._shapes: list[tuple[int, ...]] | None = []
        self._line = user_line()
        self._resumed, self._paused = threading.Semaphore(0), threading.Semaphore(0)

    def exchange(self, collective: object, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        """The shape that each body passes to this collective."""
        if not self.bodies.any():
            return [shape]
        self._offer, self._line = (collective, shape), user_line()
        self._paused.release()
        self._resumed.acquire()
        if self._shapes is None:
            raise _AbandonedError
        return self._shapes

    def _run(self, work: Callable[[LocalBody], Any]) -> None:
        self._resumed.acquire()
        try:
            if self._shapes is not None:
                self.result = work(self)
        except BaseException as failure:
            self._failure = failure
        self._offer = None
        self._paused.release()

    def _advance(self, shapes: list[tuple[int, ...]] | None) -> None:
        self._shapes = shapes
        self._resumed.release()
        self._paused.acquire()

    @staticmethod
    def run_all(bodies: list[LocalBody], work: Callable[[LocalBody], Any]) -> None:
        if len(bodies) == 1:
            bodies[0].result = work(bodies[0])
            return
        threads = [HelperThread(functools.partial(body._run, work)) for body in bodies]
        for thread in threads:
            thread.start()
        try:
            shapes: list[tuple[int, ...]] = []
            while offers := LocalBody._next_collective(bodies, shapes):
                shapes = offers
        finally:
            for body, thread in zip(bodies, threads, strict=True):
                body._shapes = None
                body._resumed.release()
                thread.join()

    @staticmethod
    def _next_collective(
        bodies: list[LocalBody], shapes: list[tuple[int, ...]]
    ) -> list[tuple[int, ...]]:
        for body in bodies:
            body._advance(shapes)
            if body._failure is not None:
                raise body._failure
        waiting = [body for body in bodies if body._offer is not None]
        if len({body._offer and body._offer[0] for body in bodies}) > 1:
            raise error(
                "ranks with pieces of other shapes do not call this collective here; call the "
                "same collectives in the same order, whatever the shapes",
                waiting[0]._line,
            )
        return [body._offer[1] for body in waiting if body._offer]


def _per_value(entries: Any, values: list[Any], name: str) -> list[Placements | None]:
    listed: list[Any] = [entries] if isinstance(entries, Placement | str) else list(entries)
    # One value's list of placements may stand without a list around it.
    if len(values) == 1 and listed and all(isinstance(entry, Placement) for entry in listed):
        return [listed]
    if len(listed) != len(values):
        raise error(f"{name} has {len(listed)} entries for {len(values)} values; give one for each")
    return listed


def _output_text(mesh: ProcessMesh, placements: Placements, piece: Tensor) -> str:
    entries = placements if isinstance(placements, tuple | list) else [placements]
    if any(isinstance(entry, Shard) and entry.split_factor != 1 for entry in entries):
        # The factors need the whole size, which only even pieces tell.
        sizes = list(piece.shape)
        for entry, ranks in zip(entries, mesh.shape, strict=False):
            if isinstance(entry, Shard) and -piece.ndim <= entry.dim < piece.ndim:
                sizes[entry.dim] *= ranks
        return sharding_text(mesh, placements, sizes)
    return sharding_text(mesh, placements, piece.shape)


def _mesh_of(tensors: list[Tensor]) -> ProcessMesh:
    for tensor in tensors:
        if (mesh := layout_of(tensor).mesh) is not None:
            return mesh
    if (mesh := get_mesh()) is None:
        raise error("none of the inputs of this local_map is on a mesh; pass process_mesh")
    return mesh


def _close(
    at: Cursor,
    region: _native.Region,
    mesh: ProcessMesh,
    traced: list[tuple[Any, list[_native.Value]]],
    out_placements: Any,
) -> Any:
    results = [leaves(result) for result, _ in traced]
    if len({tuple(isinstance(leaf, Tensor) for leaf in result) for result in results}) > 1:
        raise error("this local_map returns other things for pieces of other shapes")
    texts = []
    for leaf, entry in zip(
        results[0], _per_value(out_placements, results[0], "out_placements"), strict=True
    ):
        if isinstance(leaf, Tensor) == (entry is None):
            raise error("out_placements needs placements for each tensor, and None for the rest")
        if entry is not None:
            texts.append(_output_text(mesh, entry, leaf))
    if not texts:
        raise error("this local_map returns no tensor")
    with located():
        values = at.trace.graph.close_region(region, [pieces for _, pieces in traced], texts)
    wholes = iter(at.results(values))
    return rebuilt(traced[0][0], (next(wholes) if isinstance(x, Tensor) else x for x in results[0]))


def local_map(
    func: Callable[..., Any] | None = None,
    out_placements: Any = None,
    in_placements: Sequence[Placements | None] | None = None,
    process_mesh: ProcessMesh | None = None,
    reshard_inputs: bool = False,
) -> Callable[..., Any]:
    """Runs `func` on each rank's pieces of its positional arguments. Without `func`, a decorator.

    Its results are pieces too, which lie as `out_placements` says. An entry of `in_placements` that
    is None takes what the input has; another must agree with that, unless `reshard_inputs` is set.
    Any other tensor that the function uses is whole on every rank.
    """
    if out_placements is None:
        raise error("local_map needs out_placements, which say what the ranks' results make up")
    if func is None:
        return lambda f: local_map(f, out_placements, in_placements, process_mesh, reshard_inputs)

    @functools.wraps(func)
    def mapped(*arguments: Any, **keywords: Any) -> Any:
        at = cursor()
        if at.local is not None:
            raise error("a local_map cannot be inside another; use one over all the mesh's axes")
        at.require_whole_batch("a local_map")
        given = leaves(arguments)
        entries = _per_value(
            [None] * len(given) if in_placements is None else in_placements, given, "in_placements"
        )
        inputs = [(x, e) for x, e in zip(given, entries, strict=True) if isinstance(x, Tensor)]
        if sum(entry is not None for entry in entries) > sum(e is not None for _, e in inputs):
            raise error("only a tensor can have in_placements; pass None, or to_tensor(array)")
        mesh = _mesh_of([x for x, _ in inputs]) if process_mesh is None else process_mesh
        texts = ["" if e is None else sharding_text(mesh, e, x.shape) for x, e in inputs]
        values = [x._resolve(at) for x, _ in inputs]
        with located():
            region = at.trace.graph.open_region(
                at.place(), mesh._text(), values, texts, bool(reshard_inputs)
            )

        def trace_body(body: LocalBody) -> tuple[Any, list[_native.Value]]:
            inside = dataclasses.replace(at, body=region.body(body.index), local=body)
            with moved_to(inside):
                pieces = map(inside.wrap, inside.body.arguments())
                local = (next(pieces) if isinstance(x, Tensor) else x for x in given)
                result = func(*rebuilt(arguments, local), **keywords)
                return result, [x._resolve(inside) for x in leaves(result) if isinstance(x, Tensor)]

        positions = region.body_of_position
        bodies = [LocalBody(mesh._whole, positions, index) for index in range(max(positions) + 1)]
        try:
            LocalBody.run_all(bodies, trace_body)
            return _close(at, region, mesh, [body.result for body in bodies], out_placements)
        except BaseException:
            region.discard()
            raise

    return mapped
