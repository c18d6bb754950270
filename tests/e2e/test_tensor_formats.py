"""The readers and writers of tensor files, against NumPy and the safetensors package."""

import io
import json
import warnings
import zipfile

import numpy as np
import pytest
import safetensors

from harness import Workspace
from tensor_files import (
    SparseFile,
    identity_model,
    manifest_text,
    npy_bytes,
    npy_header,
    safetensors_bytes,
)

SHAPE = (2, 1, 3, 4)
VALUES = np.arange(24.0).reshape(SHAPE)
DATA = VALUES.tobytes()


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("identity"))
    return workspace.compile(workspace.write("model", ".mlir", identity_model(SHAPE)))


def assert_read_as(workspace, program, path, expected):
    """`expected` is the oracle's array, or None if the oracle refuses the file."""
    if expected is None:
        workspace.refused("dist-run", program, "--data", path, mentions=[path.name, "not a valid"])
    else:
        np.testing.assert_array_equal(workspace.run(program, path).outputs["y"], expected)


X = '"x":{"dtype":"F64","shape":[2,1,3,4],"data_offsets":[0,192]}'


def beside_x(dtype, shape, size):
    entry = json.dumps({"dtype": dtype, "shape": shape, "data_offsets": [192, 192 + size]})
    return f'{{"other":{entry},{X}}}', size


# A header, and how many bytes follow those of x.
HEADERS = {
    "unaligned and padded": (f"{{{X}}} \n\t", 0),
    "escaped name": ("{" + X.replace("x", r"\u0078") + "}", 0),
    "metadata": (f'{{"__metadata__":{{"dtype":"a","shape":"\\"]"}},{X}}}', 0),
    "null metadata": (f'{{{X},"__metadata__":null}}', 0),
    "nested metadata": (f'{{"__metadata__":{{"a":{{}}}},{X}}}', 0),
    "number in metadata": (f'{{"__metadata__":{{"a":1}},{X}}}', 0),
    "metadata twice": (f'{{"__metadata__":{{}},"__metadata__":{{}},{X}}}', 0),
    "unknown field": ("{" + X[:-1] + ',"z":[{"shape":[-1.5,null]}]}}', 0),
    "field twice": ("{" + X[:-1] + ',"dtype":"F64"}}', 0),
    "float size": ("{" + X.replace("[2,", "[2.0,") + "}", 0),
    "nested size": ("{" + X.replace("[2,", "[[2],") + "}", 0),
    "three offsets": ("{" + X.replace("192", "192,192") + "}", 0),
    "padded with NUL": (f"{{{X}}}\0\0", 0),
    "text after it": (f"{{{X}}}{{}}", 0),
    "stray byte": (f"{{{X}}}", 1),
    "empty": beside_x("I64", [3, 0], 0),
    "scalar": beside_x("U64", [], 8),
    "complex": beside_x("C64", [2], 16),
    "8 bits": beside_x("F8_E4M3", [3], 3),
    "6 bits": beside_x("F6_E2M3", [4], 3),
    "4 bits": beside_x("F4", [2], 1),
    "half a byte": beside_x("F4", [3], 2),
    "backwards": beside_x("U8", [0], -1),
    "unknown type": beside_x("F24", [1], 3),
}


@pytest.mark.parametrize("case", HEADERS)
def test_safetensors_headers_are_judged_as_the_package_does(workspace, identity, case):
    header, more = HEADERS[case]
    path = workspace.folder / "data.safetensors"
    path.write_bytes(safetensors_bytes(header.encode(), DATA + bytes(max(more, 0))))
    try:
        entry = dict(safetensors.deserialize(path.read_bytes()))["x"]
        expected = np.frombuffer(entry["data"]).reshape(entry["shape"])
    except safetensors.SafetensorError:
        expected = None
    assert_read_as(workspace, identity, path, expected)


PLAIN = "{'descr': '<f8', 'fortran_order': False, 'shape': (2, 1, 3, 4), }"
DICTIONARIES = {
    "other quotes and spaces": PLAIN.replace("'", '"').replace(":", " :"),
    "other order": "{'shape':(2,1,3,4,),'fortran_order':True,'descr':'=f8'}",
    "Python 2": PLAIN.replace("2, 1, 3, 4", "2L, 1L, 3L, 4L"),
    "no byte order": PLAIN.replace("<", ""),
    "order is a number": PLAIN.replace("False", "1"),
    "further key": PLAIN.replace("}", "'a': 1}"),
    "missing key": PLAIN.replace("'fortran_order': False,", ""),
    "missing comma": PLAIN.replace("3, 4", "3 4"),
    "negative sizes": PLAIN.replace("3, 4", "-3, -4"),
    "text after it": PLAIN + "x",
}


def numpy_reads(path):
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.load(path)
    except ValueError:
        return None


@pytest.mark.parametrize("case", DICTIONARIES)
def test_npy_headers_are_judged_as_numpy_does(workspace, identity, case):
    path = workspace.folder / "x.npy"
    path.write_bytes(npy_bytes(DICTIONARIES[case], DATA))
    assert_read_as(workspace, identity, path, numpy_reads(path))


@pytest.mark.parametrize("version", [(1, 0), (3, 0), (2, 1), (4, 0)])
def test_npy_versions(workspace, identity, version):
    path = workspace.folder / "x.npy"
    path.write_bytes(npy_bytes(PLAIN, DATA, version))
    assert_read_as(workspace, identity, path, numpy_reads(path))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", ">i2", ">u2", "<u4", ">u8", ">f2", ">f4"])
def test_types_in_fortran_order(workspace, identity, dtype):
    array = np.asfortranarray(VALUES.astype(dtype))
    unused = {"text": np.array(["ab"]), "records": np.zeros(2, [("shape", "u1"), ("']", "f4", 2)])}
    np.savez_compressed(workspace.folder / "data.npz", x=array, **unused)
    assert_read_as(workspace, identity, workspace.folder / "data.npz", array)


@pytest.mark.parametrize(("order", "padding"), [("C", 0), ("F", 0), ("F", 17 << 20)])
def test_a_flipped_bit_in_a_stored_array(workspace, identity, order, padding):
    path, array = workspace.folder / "data.npz", np.asarray(VALUES, order=order)
    np.savez(path, x=array, unused=np.zeros(padding, np.int8))
    assert_read_as(workspace, identity, path, array)
    contents = bytearray(path.read_bytes())
    contents[contents.index(array.tobytes("A"))] ^= 1
    path.write_bytes(contents)
    with pytest.raises(zipfile.BadZipFile):
        np.load(path)["x"]
    workspace.refused("dist-run", identity, "--data", path, mentions=["data.npz", "'x'", "damaged"])


class Unseekable(io.BytesIO):
    """Makes zipfile put each member's sizes in a data descriptor."""

    def seek(self, *_):
        raise OSError


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("limit", [0, zipfile.ZIP64_LIMIT])
def test_data_descriptors_and_zip64(workspace, identity, monkeypatch, save, limit):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", limit)
    stream, path = Unseekable(), workspace.folder / "data.npz"
    save(stream, first=np.ones(3), x=VALUES)
    assert b"PK\7\x08" in stream.getvalue()
    assert (b"PK\6\6" in stream.getvalue()) == (limit == 0)
    path.write_bytes(stream.getvalue())
    assert_read_as(workspace, identity, path, np.load(path)["x"])


# Rows of 8 bytes. The last begins past 2^32 bytes, and past as many elements.
ROWS = 2**29 + 2**17
LAST_ROW = np.arange(1, 9, dtype=np.int8).reshape(1, 8)


def write_with_hole(path, start):
    with path.open("wb") as file:
        file.write(start)
        file.seek(8 * (ROWS - 1), io.SEEK_CUR)
        file.write(LAST_ROW.tobytes())


def assert_last_row_is_read(workspace, path):
    program = workspace.compile(workspace.write("model", ".mlir", identity_model((1, 8), "i8")))
    (workspace.folder / "checkpoint.json").write_text(manifest_text(data_position=ROWS - 1))
    run = workspace.run(program, path, "--load", "checkpoint.json")
    np.testing.assert_array_equal(run.outputs["y"], LAST_ROW)


def large_safetensors(path, name):
    entry = {"dtype": "I8", "shape": [ROWS, 8], "data_offsets": [0, 8 * ROWS]}
    write_with_hole(path, safetensors_bytes({name: entry}))
    assert_holds_last_row(path, name)


def assert_holds_last_row(path, name):
    with safetensors.safe_open(path, "np") as file:
        np.testing.assert_array_equal(file.get_slice(name)[ROWS - 1 :], LAST_ROW)


def test_safetensors_above_4_gib(workspace):
    large_safetensors(workspace.folder / "data", "x")
    assert_last_row_is_read(workspace, "data")


def test_npy_above_4_gib(workspace):
    write_with_hole(workspace.folder / "x.npy", npy_header("|i1", (ROWS, 8)))
    np.testing.assert_array_equal(np.load(workspace.folder / "x.npy", "r")[-1:], LAST_ROW)
    assert_last_row_is_read(workspace, "x.npy")


@pytest.mark.full
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_npz_above_4_gib(workspace, method):
    # The noise keeps the compression within the limit.
    noise, zeros = np.random.default_rng(0).bytes(1 << 20), bytes(1 << 20)
    with (
        SparseFile(workspace.folder / "data.npz", "w") as file,
        zipfile.ZipFile(file, "w", method, compresslevel=1) as archive,
    ):
        with archive.open("x.npy", "w", force_zip64=True) as member:
            member.write(npy_header("|i1", (ROWS, 8)))
            for mebibyte in range(8 * ROWS // len(zeros) - 1):
                member.write(noise if mebibyte < 48 else zeros)
            member.write(zeros[8:] + LAST_ROW.tobytes())
        archive.writestr("after.npy", npy_header("<f4", (0,)))
    assert_last_row_is_read(workspace, "data.npz")


@pytest.mark.full
def test_state_above_4_gib_is_loaded_saved_and_merged(workspace):
    kind = f"tensor<{ROWS}x8xi8>"
    model = f"""func.func @main() {{
      %b = nn.buffer "b" : {kind}
      %y = nn.slice %b from [{ROWS - 1}, 0] by [1, 1] : {kind} -> tensor<1x8xi8>
      nn.output "y" %y : tensor<1x8xi8>
      return }}"""
    program = workspace.compile(workspace.write("model", ".mlir", model))
    large_safetensors(workspace.folder / "weights", "b")
    try:
        run = workspace.run(program, {"unused": LAST_ROW}, "--load", "weights", "--save", "saved")
        np.testing.assert_array_equal(run.outputs["y"], LAST_ROW)
        workspace.tool("dist-ckpt", "merge", "saved", "-o", "merged.safetensors")
        assert_holds_last_row(workspace.folder / "merged.safetensors", "b")
    finally:
        for path in workspace.folder.rglob("*.safetensors"):
            path.unlink()
