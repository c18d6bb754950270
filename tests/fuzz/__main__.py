"""Runs the fuzzers in turn, each until its first finding or for so much processor time."""

import argparse
import math
import re
import resource
import subprocess
import sys
import tempfile

from fuzz import FOLDER, PROGRAMS, READERS, write_seeds

SECONDS_PER_INPUT = 20
MEMORY_MIB = 4096


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(reader, seconds):
    """Returns whether nothing was found. The corpus is kept for the next run."""
    corpus, findings, log = (PROGRAMS / reader / name for name in ("corpus", "findings", "log"))
    write_seeds(reader, corpus)
    findings.mkdir(exist_ok=True)
    command = [PROGRAMS / f"fuzz-{reader}", corpus, f"-artifact_prefix={findings}/"]
    command += [f"-timeout={SECONDS_PER_INPUT}", f"-rss_limit_mb={MEMORY_MIB}"]
    dictionary = FOLDER / "seeds" / f"{reader}.dict"
    if dictionary.exists():
        command.append(f"-dict={dictionary}")
    start, inputs, edges = processor_seconds(), 0, 0
    # libFuzzer counts time by the clock, which on a busy machine is more than it gets.
    while (left := seconds - (processor_seconds() - start)) > 0:
        with log.open("wb") as output, tempfile.TemporaryDirectory() as scratch:
            limit = f"-max_total_time={max(math.ceil(left), min(seconds, 30))}"
            run = subprocess.run([*command, limit], stderr=output, cwd=scratch, check=False)
        text = log.read_text(errors="replace")
        if run.returncode != 0:
            print(re.split(r"(?m)^#\d+\t.*\n", text)[-1], f"{reader}: FAILED; see {log}", sep="\n")
            return False
        done = re.search(r"(?m)^#(\d+)\tDONE +cov: (\d+)", text)
        inputs, edges = inputs + int(done[1]), int(done[2])
    spent = processor_seconds() - start
    print(f"{reader}: nothing found in {inputs:,} inputs, {edges:,} edges and {spent:.0f} s")
    return True


parser = argparse.ArgumentParser(prog="tools/dev fuzz")
parser.add_argument("--seconds", type=int, default=600)
parser.add_argument("readers", nargs="*")
options = parser.parse_args()
sys.stdout.reconfigure(line_buffering=True)
outcomes = [fuzz(reader, options.seconds) for reader in options.readers or READERS]
sys.exit(0 if all(outcomes) else 1)
