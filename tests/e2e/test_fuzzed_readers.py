"""The fuzzers' readers on their seeds and on seeded mutations. `tools/dev fuzz` goes deeper."""

import subprocess

import pytest

import fuzz


@pytest.mark.parametrize("reader", fuzz.READERS)
def test_seeds_are_accepted_and_mutations_crash_nothing(reader, tmp_path):
    seeds = fuzz.write_seeds(reader, tmp_path / "seeds")
    command = [fuzz.PROGRAMS / f"replay-{reader}", str(1 + 300 // len(seeds)), *seeds]
    run = subprocess.run(command, capture_output=True, cwd=tmp_path, timeout=300, check=False)
    assert run.returncode == 0, run.stderr.decode(errors="replace")[-2000:]
    rows = [line.split(" ", 2) for line in run.stdout.decode().splitlines()]
    assert [path for verdict, _, path in rows if verdict == "accepted"] == list(map(str, seeds))
    assert sum(int(refused) for _, refused, _ in rows) > 0
