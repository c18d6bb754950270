import io
import zipfile

import numpy as np

from fuzz import ROOT


def npy(array, version):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def zip64(array):
    file = io.BytesIO()
    limit, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, 0
    try:
        np.savez(file, a=array)
    finally:
        zipfile.ZIP64_LIMIT = limit
    return file.getvalue()


def seeds():
    cube = np.arange(12, dtype=">i2").reshape(2, 1, 3, 2)
    return {
        "fortran.npy": npy(np.asfortranarray(cube), (1, 0)),
        "scalar.npy": npy(np.array(1.5), (2, 0)),
        "structured.npy": npy(np.zeros(2, [("é", "<f4", (2,)), ("b]", "u1")]), (3, 0)),
        "zip64.npz": zip64(cube),
        **{file.name: file.read_bytes() for file in (ROOT / "tests/runtime/data").glob("*.npz")},
    }
