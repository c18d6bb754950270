"""A GPU run that cannot be right ends, on every rank, with a message."""

import contextlib
import ctypes.util
from pathlib import Path

import pytest

from cases import GPU_STEPS


@pytest.fixture
def gpt(gpu, gpu_gpt):
    """A program for four ranks, and its data file."""
    case, program = gpu_gpt
    return program, gpu.write_tensors(case.data)


def refused(gpu, program, data, *flags, mentions=()):
    arguments = (program, "--data", data, "--steps", GPU_STEPS, "--save", "checkpoint", *flags)
    message = gpu.refused("dist-run", *arguments, mentions=mentions)
    assert not processes_in(gpu.folder), "a rank has outlived the run"
    return message


def processes_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        # Any process of the machine may end meanwhile.
        with contextlib.suppress(OSError):
            found += [process] * ((process / "cwd").readlink() == folder)
    return found


@pytest.mark.parametrize(("name", "token"), [("x", 128), ("y", -777)])
def test_token_outside_the_vocabulary(gpu, gpu_gpt, name, token):
    case, program = gpu_gpt
    data = case.data
    # In the second batch, and in rows that only two of the four ranks read.
    data[name][7, 5] = token
    refused(gpu, program, gpu.write_tensors(data), mentions=[f"'{name}'", token, 128, "step"])


@pytest.mark.parametrize("flags", [[], ["--no-cuda-graph"]], ids=["graph", "no_graph"])
@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("drop-event-wait", "no event"),
        ("swap-collectives", "nccl"),
        ("drop-barrier", "shared memory"),
    ],
)
def test_the_emulator_catches(gpu, gpt, fault, finding, flags):
    gpu.emulate(fault=fault)
    refused(gpu, *gpt, *flags, "--timeout", 20, mentions=["emulated GPU", finding])


def test_an_asynchronous_nccl_error_ends_every_rank(gpu, gpt):
    gpu.emulate(fault="nccl-async-error")
    # The default timeout is longer than the harness waits.
    refused(gpu, *gpt, mentions=["NCCL", "rank"])


def test_a_stalled_rank_ends_every_rank_at_the_timeout(gpu, gpt):
    gpu.emulate(fault="stall-rank")
    refused(gpu, *gpt, "--timeout", 2, mentions=["ranks 0, 1 waited 2 s for each other"])


def test_too_few_gpus(gpu, gpt):
    gpu.emulate(gpus=3)
    refused(gpu, *gpt, mentions=["4", "3 GPUs"])


def test_an_old_driver_is_one_sentence(gpu, gpt):
    gpu.emulate(fault="old-driver")
    assert len(refused(gpu, *gpt, mentions=["driver"]).splitlines()) == 1


def test_no_driver_is_one_sentence(gpu, gpt):
    gpu.variables["LD_LIBRARY_PATH"] = ""
    if ctypes.util.find_library("cuda"):
        # This machine has a driver, so the nearest that it can come is to have no GPU.
        gpu.variables["CUDA_VISIBLE_DEVICES"] = ""
    assert len(refused(gpu, *gpt, mentions=["GPU", "driver"]).splitlines()) == 1
