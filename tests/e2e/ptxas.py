"""What NVIDIA's assembler says of a file of kernels."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass

# What one multiprocessor of an H100 has.
REGISTERS = 65536
WARPS = 64
BLOCKS = 32
SHARED_BYTES = 228 * 1024
SHARED_BYTES_PER_BLOCK = 1024
REGISTER_UNIT = 8


@dataclass
class Usage:
    threads: int
    registers: int
    shared_bytes: int
    spilled_bytes: int

    @property
    def occupancy(self):
        """The share of a multiprocessor's warps that can be resident."""
        warps = -(-self.threads // 32)
        registers = 32 * -(-self.registers // REGISTER_UNIT) * REGISTER_UNIT
        blocks = min(
            BLOCKS,
            WARPS // warps,
            REGISTERS // 4 // registers * 4 // warps,
            SHARED_BYTES // (self.shared_bytes + SHARED_BYTES_PER_BLOCK),
        )
        return blocks * warps / WARPS


def assemble(kernels, processor):
    """Each entry's usage, by its name."""
    ptxas = shutil.which("ptxas") or f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/ptxas"
    command = [ptxas, "--verbose", "--warning-as-error", f"-arch={processor}", kernels]
    result = subprocess.run(
        command, cwd=kernels.parent, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    threads = dict(re.findall(r"\.entry (\w+)\([^{]*?\.maxntid (\d+)", kernels.read_text()))
    usage = {}
    for text in result.stderr.split("Compiling entry function '")[1:]:
        name, shared = text.split("'")[0], re.search(r"(\d+) bytes smem", text)
        usage[name] = Usage(
            int(threads[name]),
            int(re.search(r"Used (\d+) registers", text)[1]),
            int(shared[1]) if shared else 0,
            sum(map(int, re.findall(r"(\d+) bytes spill stores", text))),
        )
    assert len(usage) == kernels.read_text().count(".entry ")
    return usage
