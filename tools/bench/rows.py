"""Measures the rows of the table."""

from __future__ import annotations

import contextlib
import dataclasses
import statistics
from collections.abc import Iterator
from pathlib import Path

from bench import contest
from bench.contest import Contestant, Steps
from bench.matmul_rate import MatmulRate
from bench.systems import JAX, OURS, PYTORCH, Peer, compile_program, our_run
from bench.table import Row, quantity
from bench.workloads import FINE_TUNED, TOY, USUAL, WORKLOADS, Workload, gpt_flops

TURN_SECONDS, TOY_TURN_SECONDS = 1.0, 0.01
# The rows that are about this workload, but not about its speed-up.
SUBJECT = "gpt-dp"
MATMUL, MPI, MEMORY = "gpt-dp-matmul", "gpt-dp-mpirun", "gpt-dp-memory"
COMPILE, DEPTH, MICRO_BATCHES = "gpt-compile", "gpt-compile-depth", "micro-batches"
LEAST_MATMUL_SHARE, MOST_MPI_SLOWDOWN, MOST_MEMORY_SHARE = 0.7, 1.15, 0.6
MOST_COMPILE_SECONDS, DEEPER = 2.0, 10
MICRO_BATCH_COUNTS = (8, 256)
# How much of a goal must be left at other sizes.
KEPT_SHARE = 0.75


class Bench:
    """Its methods give rows. They measure a workload at the sizes that `scale` names."""

    def __init__(self, scratch: Path, rounds: int) -> None:
        self.scale = USUAL
        self._scratch, self._rounds = scratch, rounds
        self._peers = [Peer(name, scratch) for name in (PYTORCH, JAX)]
        self._jax_variant: str | None = None

    def end_peers(self) -> None:
        for peer in self._peers:
            peer.end()

    def _row(
        self,
        name: str,
        above: list[float],
        below: list[float],
        goal: float | None,
        is_ceiling: bool = False,
        **figures: str,
    ) -> Row:
        if self.scale != USUAL:
            name = f"{name}/{self.scale}"
            goal = goal and (goal / KEPT_SHARE if is_ceiling else goal * KEPT_SHARE)
        ratios = [a / b for a, b in zip(above, below, strict=True)]
        goal = None if self.scale == TOY else goal
        return Row(name, statistics.median(ratios), ratios, goal, is_ceiling, figures)

    def _hold(self, workload: Workload, ours: list[Contestant], peers: list[Contestant]) -> None:
        contest.warm_up(ours, peers, workload.loss_tolerance)
        seconds = TOY_TURN_SECONDS if self.scale == TOY else TURN_SECONDS
        contest.take_turns(ours, peers, self._rounds, seconds)

    def speed_up(self, name: str) -> Row:
        workload = WORKLOADS[name].at(self.scale)
        if workload.model in FINE_TUNED and self.scale != TOY:
            self.end_peers()  # Memory is scarce, and they keep much of what earlier rows used.
        # JAX has no pipeline of its own.
        peers = [peer for peer in self._peers if workload.axis != "pp" or peer.name != JAX]
        for peer in peers:
            peer.begin_loading(workload)
        compile_program(workload, self._scratch)
        rivals = [contestant for peer in peers for contestant in peer.finish_loading()]
        with our_run(workload, self._scratch) as run:
            ours = Contestant(OURS, run.run)
            self._hold(workload, [ours], rivals)
        for peer in peers:
            peer.unload()

        best = [ours, *(contest.fastest(rivals, peer.name) for peer in peers)]
        if name == SUBJECT and best[-1]:
            self._jax_variant = best[-1].variant
        figures = {each.system: quantity(each.ms, "ms") for each in best if each}
        rival = contest.fastest(rivals)
        assert rival
        return self._row(name, rival.turns, ours.turns, workload.goal, False, **figures)

    @contextlib.contextmanager
    def _subject(self) -> Iterator[tuple[Workload, Contestant]]:
        workload = WORKLOADS[SUBJECT].at(self.scale)
        compile_program(workload, self._scratch)
        with our_run(workload, self._scratch) as run:
            yield workload, Contestant(OURS, run.run)

    def matmul_share(self) -> Row:
        rate = MatmulRate()
        with self._subject() as (workload, ours):
            flops = gpt_flops(workload)
            # Its step is the time that the step's products would take at that rate.
            library = Contestant("oneDNN", lambda _: Steps([], [1000 * flops / rate.measure()]))
            self._hold(workload, [ours, library], [])
        mine, theirs = (quantity(flops / each.ms / 1e6, "GF/s") for each in (ours, library))
        figures = {OURS: mine, "other": f"oneDNN {theirs}"}
        return self._row(MATMUL, library.turns, ours.turns, LEAST_MATMUL_SHARE, False, **figures)

    def under_mpirun(self) -> Row:
        with self._subject() as (workload, threads), our_run(workload, self._scratch, True) as run:
            processes = Contestant("mpirun", run.run)
            self._hold(workload, [threads, processes], [])
        figures = {
            OURS: quantity(processes.ms, "ms"),
            "other": f"threads {quantity(threads.ms, 'ms')}",
        }
        return self._row(MPI, processes.turns, threads.turns, MOST_MPI_SLOWDOWN, True, **figures)

    def memory(self) -> Row:
        """Of new processes, which have held nothing else."""
        workload = WORKLOADS[SUBJECT].at(self.scale)
        jax = Peer(JAX, self._scratch, caches_code=False)
        with contextlib.ExitStack() as stack:
            stack.callback(jax.end)
            jax.begin_loading(workload, self._jax_variant or "as stored; plain")
            compile_program(workload, self._scratch)
            run = stack.enter_context(our_run(workload, self._scratch))
            ours = Contestant(OURS, run.run)
            contest.warm_up([ours], jax.finish_loading(), workload.loss_tolerance)
            assert run.child
            mine, theirs = (each.peak_resident_bytes() for each in (run.child, *jax.children))
        figures = {OURS: quantity(mine / 1e6, "MB"), JAX: quantity(theirs / 1e6, "MB")}
        return self._row(MEMORY, [mine], [theirs], MOST_MEMORY_SHARE, True, **figures)

    def _compile_seconds(self, *workloads: Workload) -> list[list[float]]:
        rounds = [
            [compile_program(each, self._scratch) for each in workloads]
            for _ in range(self._rounds)
        ]
        return [list(times) for times in zip(*rounds, strict=True)]

    def _compile_growth(
        self, name: str, small: Workload, large: Workload, label: str, goal: float | None
    ) -> Row:
        short, long = self._compile_seconds(small, large)
        mine, other = (quantity(statistics.median(times), "s") for times in (long, short))
        figures = {OURS: mine, "other": f"{label}: {other}"}
        return self._row(name, long, short, goal, True, **figures)

    def compile_time(self) -> Row:
        (times,) = self._compile_seconds(WORKLOADS[SUBJECT].at(self.scale))
        figures = {OURS: quantity(statistics.median(times), "s")}
        return self._row(COMPILE, times, [1.0] * len(times), MOST_COMPILE_SECONDS, True, **figures)

    def compile_depth(self) -> Row:
        workload = WORKLOADS[SUBJECT].at(self.scale)
        layers = workload.sizes["layers"]
        deep = workload.resized(layers=DEEPER * layers)
        return self._compile_growth(DEPTH, workload, deep, f"{layers} layers", DEEPER)

    def micro_batches(self) -> Row:
        workload = dataclasses.replace(WORKLOADS["gpt-pp"].at(self.scale), batches=1)
        few, many = (
            workload.resized(batch=max(MICRO_BATCH_COUNTS), micro_batches=count)
            for count in MICRO_BATCH_COUNTS
        )
        return self._compile_growth(MICRO_BATCHES, few, many, f"with {few.micro_batches}", None)
