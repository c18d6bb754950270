"""Writes the tensor files that io_test.cc reads."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

folder = Path(__file__).parent
matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
arrays = {
    "matrix": matrix,
    "fortran_order": np.asfortranarray(matrix),
    "big_endian": matrix.astype(">f4"),
    "scalar": np.array(-7, dtype=np.int64),
    "empty": np.zeros((0, 4), dtype=np.float16),
    "flags": np.array([True, False]),
    "unsigned": np.array([1, 2], dtype=np.uint16),
}
np.savez(folder / "arrays.npz", **arrays)
np.savez_compressed(folder / "arrays_compressed.npz", **arrays)
save_file(arrays | {"fortran_order": matrix, "big_endian": matrix}, folder / "arrays.safetensors")
