"""Ranks as processes: under mpirun, srun's variables and torchrun, and started by dist-run."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import oracle
from cases import OPTIMIZERS, STEPS
from harness import ROOT, TIMEOUT_SECONDS, TOOLS, Workspace

COSINE = OPTIMIZERS["cosine"]
SGD = OPTIMIZERS["sgd"]
LIBRARIES = TOOLS.parent / "lib"
EMULATED = ("env", f"LD_LIBRARY_PATH={LIBRARIES / 'emulator'}")


class Launched(Workspace):
    """A workspace in which dist-run comes after the words of `launcher`."""

    def __init__(self, workspace, *launcher):
        super().__init__(workspace.folder)
        self._numbers = workspace._numbers
        self.launcher = [str(word) for word in launcher]
        self.messages = ""

    def start(self, *arguments):
        return subprocess.Popen(
            [*self.launcher, TOOLS / "dist-run", *map(str, arguments)],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    @contextlib.contextmanager
    def training(self, program, data, *flags):
        """A run without end, from when it has written to the file `metrics`."""
        flags += ("--data", self.write_tensors(data), "--steps", 10**9, "--metrics", "metrics")
        with self.start(program, *flags) as process:
            try:
                while not (self.folder / "metrics").exists():
                    assert process.poll() is None, process.stderr.read()
                    time.sleep(0.01)
                yield process
            finally:
                process.terminate()

    def _call(self, tool, arguments):
        if tool != "dist-run":
            return super()._call(tool, arguments)
        process = self.start(*arguments)
        try:
            output, self.messages = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.terminate()
        return subprocess.CompletedProcess(process.args, process.returncode, output, self.messages)


def mpirun(ranks):
    program = shutil.which("mpirun") or shutil.which("mpirun", path=Path(sys.executable).parent)
    if not program or not (LIBRARIES / "libmeshwright_mpi.so").exists():
        pytest.skip("this build has no MPI")
    return ROOT / "tests/runtime/support/mpirun.sh", program, "-n", ranks


def shell(script):
    """Runs `script` before the command, which is "$@" in it."""
    return "sh", "-c", f'{script}\nexec "$@"', "sh"


def srun(ranks):
    """Open MPI's PMIx server stands in for Slurm's, and only Slurm's variables tell the rank."""
    return *mpirun(ranks), *shell(
        f"export SLURM_JOB_ID={os.getpid()} SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=1 "
        f"SLURM_STEP_NUM_TASKS={ranks} SLURM_PROCID=$PMIX_RANK SLURM_LOCALID=$PMIX_RANK\n"
        "unset OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_LOCAL_RANK"
    )


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def gpt(exported, tmp_path_factory):
    """The case, its program for four ranks, and that program's run in one process."""
    case = exported("gpt-uneven")
    workspace = Workspace(tmp_path_factory.mktemp("gpt"))
    program = workspace.compile(case.onnx, case.plan("dp=2, tp=2", COSINE))
    return case, program, workspace.train(program, case.data, "--threads", 1, steps=STEPS)


def test_mpirun_gives_the_bits_of_one_process(workspace, gpt, reference):
    case, program, in_process = gpt
    launched = Launched(workspace, *mpirun(4))
    run = launched.train(program, case.data, "--threads", 1, "--trace", "trace.json", steps=STEPS)
    oracle.assert_identical(run, in_process)
    oracle.assert_matches(run, reference("gpt-uneven", "cosine"))
    assert launched.messages.count(f"step {STEPS}/{STEPS}") == 1
    events = json.loads((workspace.folder / "trace.json").read_text())["traceEvents"]
    for category in ("task", "compute", "communication"):
        assert {event["tid"] for event in events if event.get("cat") == category} == {0, 1, 2, 3}


def test_three_ranks_add_in_the_order_of_one_process(workspace, exported):
    """The sum of two numbers would be the same in any order."""
    case = exported("wide")
    program = workspace.compile(case.onnx, case.plan("dp=3", SGD))
    runs = [
        place.train(program, case.data, "--threads", 1, steps=3)
        for place in (Launched(workspace, *mpirun(3)), workspace)
    ]
    oracle.assert_identical(*runs)


def test_saving_and_resuming_under_mpirun_and_srun(workspace, gpt):
    case, program, in_process = gpt
    saved = workspace.folder / "saved"
    early = Launched(workspace, *mpirun(4)).run(
        program, case.data, "--threads", 1, "--save-every", 3, steps=4, save=saved
    )
    resumed = Launched(workspace, *srun(4)).run(
        program, case.data, "--threads", 1, "--load", saved, steps=STEPS - 4, save=saved
    )
    resumed.metrics[:0] = early.metrics
    oracle.assert_identical(resumed, in_process)
    # The last save replaced that of step 4, and left the older one of --save-every.
    assert {path.name.split("-")[1] for path in saved.glob("*.safetensors")} == {"save1", "save3"}


def test_split_outputs_are_written_whole(workspace, exported):
    case = exported("predictor")
    program = workspace.compile(case.onnx, case.layout("dp=3"))
    run = Launched(workspace, *mpirun(3)).run(program, case.data)
    expected = oracle.forward(case.module, case.batches[0])
    oracle.assert_close(run.outputs["prediction"], expected, "the output")


@pytest.mark.full
@pytest.mark.parametrize(
    ("sent", "message"),
    [
        (signal.SIGTERM, "interrupted after step {last}\n"),
        (signal.SIGSTOP, "rank 3 has not answered for 10 s"),
    ],
)
def test_a_signal_to_one_rank_stops_all(workspace, gpt, sent, message):
    case, program, _ = gpt
    launched = Launched(workspace, *mpirun(4), *shell("echo $$ > process$PMIX_RANK"))
    with launched.training(program, case.data, "--timeout", 10) as process:
        os.kill(int((workspace.folder / "process3").read_text()), sent)
        _, messages = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 1
    assert message.format(last=len(lines_of(workspace.folder / "metrics"))) in messages


def test_a_bad_token_on_one_rank_fails_all(workspace, gpt):
    case, program, _ = gpt
    data = case.data
    data["x"][3 * 3 + 2, 0] = 777  # The last sample of step 4, which ranks 0 and 1 do not see.
    # mpirun is kept from killing any rank, so that each must end by itself.
    patient = (
        "OMPI_MCA_orte_allowed_exit_without_sync=1",
        "PRTE_MCA_prte_allowed_exit_without_sync=1",
    )
    reporting = ("sh", "-c", '"$@"; echo "status $?" >&2', "sh")
    launched = Launched(workspace, "env", *patient, *mpirun(4), *reporting)
    flags = ("--steps", 9, "--metrics", "metrics", "--outputs", "outputs", "--save", "saved")
    launched._call("dist-run", (program, "--data", workspace.write_tensors(data), *flags))
    assert launched.messages.count("status 1") == 4
    assert len(re.findall("step 4 failed on rank [23]: the index 777", launched.messages)) == 4
    assert [line["step"] for line in lines_of(workspace.folder / "metrics")] == [1, 2, 3]
    assert not {"outputs", "saved"} & {path.name for path in workspace.folder.iterdir()}


@pytest.mark.full
@pytest.mark.parametrize(
    ("script", "mentions"),
    [
        ('set -- "$@" --data absent', ["rank 2 failed", "cannot read 'absent'"]),
        ("exec sleep 60", ["waited 2 s", "start MPI"]),
    ],
)
def test_a_rank_that_cannot_start_fails_all(workspace, gpt, script, mentions):
    case, program, _ = gpt
    launched = Launched(workspace, *mpirun(4), *shell(f'[ "$PMIX_RANK" != 2 ] || {script}'))
    flags = ("--data", workspace.write_tensors(case.data), "--metrics", "metrics")
    flags += ("--timeout", 2) if "sleep" in script else ()
    launched.refused("dist-run", program, *flags, mentions=mentions)


def test_another_world_size_is_refused(workspace, gpt):
    mentions = ["has 4 ranks", "mpirun started 3 processes"]
    Launched(workspace, *mpirun(3)).refused("dist-run", gpt[1], mentions=mentions)


@pytest.mark.parametrize(
    ("variables", "mentions"),
    [
        ("RANK=0 WORLD_SIZE=2", ["has 4 ranks", "torchrun started 2"]),
        ("RANK=0 WORLD_SIZE=4", ["CPU program", "use mpirun"]),
        ("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8 SLURM_PROCID=0", ["4 ranks", "srun started 8"]),
        ("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0", ["srun --mpi=pmix"]),
    ],
)
def test_launches_that_cannot_work_are_refused(workspace, gpt, variables, mentions):
    Launched(workspace, "env", *variables.split()).refused("dist-run", gpt[1], mentions=mentions)


def test_a_batch_script_is_no_launch(workspace, gpt):
    case, program, in_process = gpt
    launched = Launched(workspace, "env", "SLURM_JOB_ID=7", "SLURM_NTASKS=8", "SLURM_PROCID=0")
    assert launched.run(program, case.data, "--threads", 1).losses[0] == in_process.losses[0]


def test_dist_run_links_no_compiler_gpu_or_mpi_library():
    libraries = re.findall(
        r"^\s*(\S+)", subprocess.check_output(["ldd", TOOLS / "dist-run"], text=True), re.MULTILINE
    )
    assert any(name.startswith("libc.so") for name in libraries)
    unwanted = re.compile(r"lib(MLIR|LLVM|lld|cuda|cublas|cudnn|nccl|nv|mpi|open-|pmix)")
    assert not [name for name in libraries if unwanted.match(name)]
    symbols = subprocess.check_output(
        ["readelf", "--syms", "--wide", TOOLS / "dist-run"], text=True
    )
    assert not re.search(r" (_ZN4mlir|_ZN4llvm|P?MPI_)", symbols)


@pytest.fixture(scope="module")
def on_gpus(exported, tmp_path_factory):
    """A case and its program for two emulated GPUs."""
    if not (LIBRARIES / "emulator").is_dir():
        assert not shutil.which("nvcc"), "nvcc is on PATH, and the build has no emulated GPU"
        pytest.skip("this build has no CUDA")
    case = exported("tiny")
    workspace = Workspace(tmp_path_factory.mktemp("gpus"))
    return case, workspace.compile(case.onnx, case.plan("dp=2", SGD), "--target", "cuda")


def torchrun(ranks):
    """Its agent keeps its store in a file, since its TCP store listens on every interface."""
    return (
        *shell('export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 TMPDIR="$PWD"'),
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks),
        *("--rdzv-backend", "c10d", "--rdzv-conf", "store_type=file", "--rdzv-endpoint", "store"),
        *("--rdzv-id", os.getpid(), "--local-addr", "127.0.0.1", "--no-python"),
    )


def torchrun_variables():
    """Those of two machines with a GPU each, which meet over TCP on a port that is free."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return (
        "sh",
        "-c",
        (
            f"export WORLD_SIZE=2 LOCAL_RANK=0 MASTER_ADDR=127.0.0.1 MASTER_PORT={port}\n"
            'RANK=1 CUDA_VISIBLE_DEVICES=1 "$@" & RANK=0 CUDA_VISIBLE_DEVICES=0 "$@" && wait $!'
        ),
        "sh",
    )


GPU_LAUNCHERS = {
    "alone": lambda: (),
    "mpirun": lambda: mpirun(2),
    "srun-gpu-per-task": lambda: (*srun(2), *shell("export CUDA_VISIBLE_DEVICES=$SLURM_LOCALID")),
    "torchrun": lambda: torchrun(2),
    "tcp": torchrun_variables,
}


@pytest.mark.parametrize("launcher", GPU_LAUNCHERS)
def test_gpu_ranks_match_pytorch(workspace, on_gpus, reference, launcher):
    case, program = on_gpus
    launched = Launched(workspace, *GPU_LAUNCHERS[launcher](), *EMULATED)
    oracle.assert_matches(launched.train(program, case.data, steps=STEPS), reference("tiny", "sgd"))


def test_more_ranks_than_gpus_are_refused(workspace, on_gpus):
    launched = Launched(workspace, *EMULATED, "MESHWRIGHT_EMULATOR_GPUS=1")
    message = launched.refused("dist-run", on_gpus[1], mentions=["2 ranks", "1 GPU", "srun"])
    assert len(message.splitlines()) == 1


def children_of(parent):
    children = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"PPid:\t{parent}\n" in status.read_text():
                children.append(int(status.parent.name))
    return sorted(children)


@pytest.mark.parametrize(
    ("victim", "sent", "message"),
    [
        ("parent", signal.SIGTERM, "interrupted after step"),
        ("parent", signal.SIGKILL, ""),
        ("child", signal.SIGKILL, "was ended by signal 9"),
    ],
)
def test_no_gpu_rank_is_left_behind(workspace, on_gpus, victim, sent, message):
    case, program = on_gpus
    with Launched(workspace, *EMULATED).training(program, case.data) as parent:
        children = children_of(parent.pid)
        assert len(children) == 2
        os.kill(parent.pid if victim == "parent" else children[1], sent)
        # The pipes close only when the children have gone too.
        _, messages = parent.communicate(timeout=TIMEOUT_SECONDS)
    assert parent.returncode == (1 if message else -sent)
    if sent == signal.SIGTERM:
        message += f" {len(lines_of(workspace.folder / 'metrics'))}\n"
    assert message in messages
    assert messages.count("error") == bool(message)
    if message:
        assert not any(Path(f"/proc/{child}").exists() for child in children)
