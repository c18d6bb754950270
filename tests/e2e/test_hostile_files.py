"""Files from strangers are refused quickly and in little memory, and reach no other file."""

import json
import os
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import TIMEOUT_SECONDS, TOOLS, Workspace, crc32c
from tensor_files import (
    deflated_zeros,
    manifest_text,
    npy_bytes,
    npy_header,
    safetensors_bytes,
    zip_bytes,
)

MODEL = """func.func @main() {
  %x = nn.input "x" : tensor<2xf32>
  %w = nn.parameter "w" init(dense<1.0> : tensor<2xf32>) : tensor<2xf32>
  %y = nn.mul %x, %w : tensor<2xf32>
  nn.output "y" %y : tensor<2xf32>
  return }"""
ONES, WEIGHTS = np.ones(2, np.float32), np.array([3, 4], np.float32)


class Capped(Workspace):
    """Its tools get 1 GiB of addresses and 10 s of a processor. Past that time they are killed."""

    address_bytes = 1 << 30

    def _call(self, tool, arguments):
        cap = f'ulimit -v {self.address_bytes >> 10} -t 10 2>/dev/null || exit 126; exec "$@"'
        return super()._call(Path("/bin/bash"), ["-c", cap, "-", TOOLS / tool, *arguments])


@pytest.fixture
def capped(tmp_path):
    return Capped(tmp_path)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("program"))
    return workspace.compile(workspace.write("model", ".mlir", MODEL))


def entry(shape, more=b""):
    return b'{"x":{"dtype":"U8","shape":[%s],"data_offsets":[0,0]%s}}' % (shape, more)


def zeros_member(name, mebibytes, shape=None):
    start = npy_header("|u1", shape or (mebibytes << 20,))
    return name, deflated_zeros(start, mebibytes), len(start) + (mebibytes << 20)


def with_many_members():
    record = b"PK\6\6" + struct.pack("<QHHIIQQQQ", 44, 45, 45, 0, 0, 2**62, 2**62, 0, 0)
    return b"PK\3\4" + record + b"PK\6\7" + struct.pack("<IQI", 0, 4, 1) + b"PK\5\6" + bytes(18)


# How to make the file, and what its refusal says.
HOSTILE_DATA = {
    "long header": (lambda: struct.pack("<Q", 2**63) + b"{}", "limit is 100000000"),
    "deep header": (lambda: safetensors_bytes(b'{"x":' + b"[" * 20_000_000), "limit of 64"),
    "wide header": (lambda: safetensors_bytes(entry(b"0," * 20_000_000 + b"0")), "ulimit -v"),
    "dimensions": (lambda: safetensors_bytes(entry(b"0," * 64 + b"0")), "limit of 64"),
    "empty but vast": (lambda: safetensors_bytes(entry(b"%d,0" % 2**59)), "256.0 TiB"),
    # A parser that looks through a list after each of its objects would take an hour.
    "many objects": (
        lambda: safetensors_bytes(entry(b"1", b',"z":[' + b"{}," * 1_000_000 + b"{}]")),
        "does not fill",
    ),
    "long npy header": (lambda: npy_bytes("{" + " " * 2**20), "limit is 1.0 MiB"),
    "npy dimensions": (lambda: npy_header("|u1", (1,) * 65) + b"a", "limit of 64"),
    "npy overflow": (lambda: npy_header("<f4", (2**31, 2**31, 4)), "impossible"),
    "unusable and negative": (lambda: npy_header("|O", (-1,)), "impossible"),
    "members": (with_many_members, "limit is 1048576"),
    "claimed size": (lambda: zip_bytes([("x.npy", b"\3\0", 2**31)]), "damaged"),
    "expansion": (
        lambda: zip_bytes([zeros_member(f"{name}.npy", 2100) for name in "xz"]),
        "limit is 4.0 GiB or 100 times",
    ),
    "expansion past the memory": (
        lambda: zip_bytes([zeros_member("x.npy", 1500)]),
        "needs 1.5 GiB of memory",
    ),
    "zeros after a small array": (
        lambda: zip_bytes([zeros_member("x.npy", 500, (2,))]),
        "uint8 [2] but has 524288000 bytes",
    ),
}


@pytest.mark.parametrize("case", HOSTILE_DATA)
def test_hostile_data(capped, program, case):
    make, mention = HOSTILE_DATA[case]
    (capped.folder / "hostile").write_bytes(make())
    capped.refused("dist-run", program, "--data", "hostile", mentions=["'hostile'", mention])


@pytest.mark.full
def test_too_many_tensors(workspace, program):
    entries = (
        b'"%d":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}' % n for n in range(2**20 + 1)
    )
    (workspace.folder / "many").write_bytes(safetensors_bytes(b"{%s}" % b",".join(entries)))
    workspace.refused("dist-run", program, "--data", "many", mentions=["limit of 1048576"])


def saved(shape, *ranges, file="a.safetensors"):
    pieces = [{"file": file, "ranges": each, "crc32c": 0} for each in ranges]
    return [{"name": "w", "role": "parameter", "dtype": "F32", "shape": shape, "pieces": pieces}]


HOSTILE_MANIFESTS = {
    "deep": (
        lambda: manifest_text(crc32c=0)[:-1] + ',"z":' + "[" * 10**6 + "]" * 10**6 + "}",
        "limit of 64",
    ),
    "wide": (lambda: "[" + "0," * 20_000_000 + "0]", "ulimit -v"),
    "vast": (lambda: manifest_text(saved([2**50], [[[0, 2**50]]])), "256.0 TiB"),
    "one piece twice": (lambda: manifest_text(saved([2], [[[0, 1]]], [[[1, 2]]])), "two pieces"),
    "absolute path": (lambda: manifest_text(saved([], [], file="/a.safetensors")), "folder"),
    "seed": (lambda: manifest_text(data_order={"shuffle_seed": 1e99}), "not an integer"),
}


@pytest.mark.parametrize("case", HOSTILE_MANIFESTS)
def test_hostile_manifest(capped, case):
    make, mention = HOSTILE_MANIFESTS[case]
    (capped.folder / "checkpoint.json").write_text(make())
    capped.refused("dist-ckpt", "show", ".", mentions=["checkpoint.json", mention])


def test_a_merge_of_many_aliases_does_not_fill_the_disk(capped):
    weights = np.zeros(1 << 14, np.float32)
    (tensor,) = saved([weights.size], [[[0, weights.size]]])
    tensor["pieces"][0]["crc32c"] = crc32c(weights.tobytes())
    tensor["aliases"] = [f"w{n}" for n in range(70_000)]
    (capped.folder / "checkpoint.json").write_text(manifest_text([tensor]))
    save_file({"w": weights}, capped.folder / "a.safetensors")
    capped.refused("dist-ckpt", "merge", ".", "-o", "/dev/null", mentions=["tied", "100 times"])


def test_names_do_not_command_the_terminal(workspace, program):
    name, shown = "\x1b]0;title\a", r"\x1b]0;title\x07"
    (workspace.folder / "data").write_bytes(safetensors_bytes({name: 3}))
    workspace.refused("dist-run", program, "--data", "data", mentions=[shown])
    weights = workspace.write_tensors({"w": ONES, name: ONES})
    assert shown in workspace.warnings("dist-run", program, "--steps", 0, "--load", weights)
    tensor = saved([0])[0] | {"name": name, "aliases": [name + "b"]}
    (workspace.folder / "checkpoint.json").write_text(manifest_text([tensor]))
    assert workspace.tool("dist-ckpt", "show", ".").count(shown) == 2


def test_deep_index(capped, program):
    (capped.folder / "a.index.json").write_text("[" * 20_000_000)
    arguments = (program, "--steps", 0, "--load", ".")
    capped.refused("dist-run", *arguments, mentions=["a.index.json", "limit of 64"])


def test_program_with_a_vast_message(capped, program):
    start = program.read_bytes()[:16] + struct.pack("<QQII", 2**31, 0, 0, 0)
    (capped.folder / "vast").write_bytes(start)
    capped.refused("dist-run", "vast", mentions=["'vast'", "limit is 2 GiB"])


def indexed_weights(folder):
    """Returns the file that names another, and that other."""
    folder.mkdir(parents=True)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"w": "a.safetensors"}}))
    save_file({"w": WEIGHTS}, folder / "a.safetensors")
    return index, folder / "a.safetensors"


def checkpoint(folder):
    folder.mkdir(parents=True)
    tensors = saved([2], [[[0, 2]]])
    tensors[0]["pieces"][0]["crc32c"] = crc32c(WEIGHTS.tobytes())
    (folder / "checkpoint.json").write_text(manifest_text(tensors))
    save_file({"w": WEIGHTS}, folder / "a.safetensors")
    return folder / "checkpoint.json", folder / "a.safetensors"


def move_and_link(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    path.symlink_to(os.path.relpath(target, path.parent))
    return target


def assert_loads(workspace, program, folder):
    run = workspace.run(program, {"x": ONES}, "--load", folder)
    np.testing.assert_array_equal(run.outputs["y"], WEIGHTS)


@pytest.mark.parametrize("write", [indexed_weights, checkpoint])
def test_links_stay_in_the_folder(workspace, program, write):
    _, shard = write(workspace.folder / "model")
    inner = move_and_link(shard, shard.parent / "below/a")
    (workspace.folder / "alias").symlink_to("model")
    assert_loads(workspace, program, "alias")
    move_and_link(inner, workspace.folder / "model-private/a")
    arguments = (program, "--steps", 0, "--load", "model")
    workspace.refused("dist-run", *arguments, mentions=[shard.name, "leads out of the folder"])


@pytest.mark.parametrize("write", [indexed_weights, checkpoint])
def test_links_of_a_download_cache(workspace, program, write):
    model = workspace.folder / "hub/models--a--b"
    referrer, shard = write(model / "snapshots/0123/encoder")
    move_and_link(referrer, model / "blobs/45")
    blob = move_and_link(shard, model / "blobs/67")
    assert_loads(workspace, program, shard.parent)
    shared = move_and_link(blob, workspace.folder / "hub/blobs/89/89ab")
    assert_loads(workspace, program, shard.parent)
    move_and_link(shared, workspace.folder / "hub/token")
    arguments = (program, "--steps", 0, "--load", shard.parent)
    workspace.refused("dist-run", *arguments, mentions=["leads out of the folder"])


NOT_FILES = {"pipe": os.mkfifo, "folder": os.mkdir, "device": lambda at: at.symlink_to("/dev/zero")}


@pytest.mark.parametrize("kind", NOT_FILES)
def test_other_things_in_place_of_files(capped, program, kind):
    for write in (indexed_weights, checkpoint):
        for path in reversed(write(capped.folder / write.__name__)):
            path.unlink()
            NOT_FILES[kind](path)
            arguments = (program, "--steps", 0, "--load", path.parent)
            capped.refused("dist-run", *arguments, mentions=[path.name, f"it is a {kind}"])
    NOT_FILES[kind](capped.folder / "x.npy")
    capped.refused("dist-run", program, "--data", ".", mentions=["x.npy", f"it is a {kind}"])
    # Only a pipe that is named itself is given time to find a writer.
    capped.refused("dist-run", "x.npy", mentions=["x.npy", f"it is a {kind}"])


def test_a_pipe_may_get_its_writer_late(workspace, program):
    os.mkfifo(workspace.folder / "pipe")
    source = workspace.write_tensors({"x": WEIGHTS})
    script = 'sleep 0.3; exec cat "$0" > pipe'
    with subprocess.Popen(["sh", "-c", script, source], cwd=workspace.folder) as writer:
        try:
            np.testing.assert_array_equal(workspace.run(program, "pipe").outputs["y"], WEIGHTS)
        finally:
            writer.kill()


def test_a_pipe_without_end(capped, program):
    os.mkfifo(capped.folder / "pipe")
    capped.address_bytes = 1 << 29
    with subprocess.Popen(["sh", "-c", "exec yes > pipe"], cwd=capped.folder) as writer:
        try:
            capped.refused("dist-run", program, "--data", "pipe", mentions=["'pipe'", "ulimit -v"])
        finally:
            writer.kill()


def test_data_that_is_cut_short_during_the_run(workspace, program):
    data, metrics = workspace.write_tensors({"x": ONES}), workspace.folder / "metrics"
    command = [TOOLS / "dist-run", program, "--data", data, "--steps", "1000000000"]
    with subprocess.Popen([*command, "--metrics", metrics], stderr=subprocess.PIPE) as run:
        try:
            while not metrics.exists() and run.poll() is None:
                time.sleep(0.01)
            os.truncate(data, 0)
            message = run.communicate(timeout=TIMEOUT_SECONDS)[1].decode()
        finally:
            run.kill()
    assert run.returncode == 1, message
    assert f"'{data}' was cut short" in message


def large_program(workspace, elements):
    """Each of its four ranks holds that many floats."""
    model = f"""func.func @main() {{
      %w = nn.parameter "w" init(#nn.draw<normal 0.0, 1.0>) : tensor<{elements}xf32>
      %y = nn.reduce sum %w over [0] : tensor<{elements}xf32> -> tensor<f32>
      nn.output "y" %y : tensor<f32>
      return }}"""
    plan = 'mesh: "dp=4" shard { match: "w" spec: "_" }'
    return workspace.compile(workspace.write("model", ".mlir", model), plan)


def test_ranks_that_fit_only_one_by_one(workspace, capped):
    mentions = ["needs 2.0 GiB of memory for 4 ranks", "available under ulimit -v", "smaller batch"]
    capped.refused("dist-run", large_program(workspace, 2**27), "--steps", 0, mentions=mentions)


def test_a_rank_that_does_not_fit_on_its_gpu(gpu):
    mentions = ["needs 32.0 GiB of memory on GPU", "16.0 GiB", "smaller batch"]
    gpu.refused("dist-run", large_program(gpu, 2**33), "--steps", 0, mentions=mentions)
