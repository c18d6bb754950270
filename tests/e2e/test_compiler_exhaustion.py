"""The compiler's tools when the system denies them memory, threads or room for a file."""

from pathlib import Path

import pytest

from harness import TOOLS, Workspace

T = "tensor<4xf32>"


class Limited(Workspace):
    limit = ""

    def _call(self, tool, arguments):
        command = f'ulimit {self.limit} && exec "$@"'
        return super()._call(Path("/bin/bash"), ["-c", command, "-", TOOLS / tool, *arguments])

    def model(self, ops):
        body = "\n".join(f"%v{n + 1} = nn.sin %v{n} : {T}" for n in range(ops))
        text = f"""func.func @main() {{
          %v0 = nn.input "x" : {T}
          {body}
          nn.output "y" %v{ops} : {T}
          return
        }}"""
        return self.write("model", ".mlir", text)


@pytest.fixture
def limited(tmp_path):
    return Limited(tmp_path)


@pytest.mark.parametrize("tool", ["dist-compile", "dist-import", "dist-opt"])
def test_a_limit_on_the_size_of_files(limited, tool):
    limited.limit = "-f 1"
    limited.refused(tool, limited.model(50), "-o", "result.mlir", mentions=["File too large"])


@pytest.mark.parametrize("tool", ["dist-compile", "dist-import", "dist-opt"])
def test_a_limit_on_memory(limited, tool):
    limited.limit = f"-d {64 << 10}"
    mentions = [f"{tool}: error: out of memory", "ulimit"]
    limited.refused(tool, limited.model(300_000), "-o", "result.mlir", mentions=mentions)


@pytest.mark.full
def test_memory_may_run_out_anywhere(limited):
    """Even before main(). Below some limit the system's loader refuses, with the status 127."""
    model, statuses = limited.model(2000), set()
    for mebibytes in range(8, 80, 4):
        limited.limit = f"-d {mebibytes << 10}"
        result = limited._call("dist-compile", [model, "-o", "program"])
        statuses.add(result.returncode)
        assert result.returncode in (0, 1, 127), (mebibytes, result.stderr)
        if result.returncode == 0:
            break
    assert 1 in statuses


def test_a_thread_that_cannot_be_started(limited):
    """A thread's stack is as large as the limit on the first one's."""
    limited.limit = f"-s {4 << 20} -d {1 << 20}"
    mentions = ["dist-compile: error: out of memory or of threads"]
    limited.refused("dist-compile", limited.model(1), "-o", "program", mentions=mentions)
