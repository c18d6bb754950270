import json

from fuzz import ROOT


def grid():
    """Version 1 needs no checksum of itself. The pieces have gaps in both dimensions."""
    rows, columns = ([[0, 1], [2, 3]], [[1, 2]]), ([[0, 2], [4, 5]], [[2, 4]])
    pieces = [
        {"file": f"{i}{j}.safetensors", "ranges": [row, column], "crc32c": 0}
        for i, row in enumerate(rows)
        for j, column in enumerate(columns)
    ]
    tensor = {"name": "w", "role": "buffer", "dtype": "I8", "shape": [3, 5], "aliases": ["v"]}
    return {
        "format": "meshwright-checkpoint",
        "version": 1,
        "generation": 1,
        "step": 2,
        "data_position": 2,
        "data_order": {"batch_rows": 4, "extra_rows": 1, "shuffle_seed": 7},
        "tensors": [tensor | {"pieces": pieces}],
    }


def seeds():
    stored = sorted((ROOT / "tests/runtime/data").glob("v*/checkpoint/checkpoint.json"))
    index = {"metadata": {"total_size": 1}, "weight_map": dict.fromkeys("ab", "shard.safetensors")}
    return {
        "grid": json.dumps(grid(), separators=",:").encode(),
        "index": json.dumps(index).encode(),
        **{file.parents[1].name: file.read_bytes() for file in stored},
    }
