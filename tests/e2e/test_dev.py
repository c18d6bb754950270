"""What `tools/dev` must get right for its verdicts to be trusted."""

import os
import subprocess
import sys
import tarfile

import pytest

from devtool.backend import build_sdist, mirror_sources
from devtool.batches import Unit, make_batches
from devtool.folders import dependency_faults
from devtool.host import ROOT, DevError
from devtool.includes import IncludeGraph
from devtool.suites import LIT_FOLDERS, PYTEST_FOLDERS, Selection, Suite, run_suite

WRITE_REPORT_AND_EXIT = "import sys; open(sys.argv[2], 'w').write(sys.argv[1]); sys.exit({})"


def outcomes(cases, status):
    command = [sys.executable, "-c", WRITE_REPORT_AND_EXIT.format(status), f"<all>{cases}</all>"]
    return run_suite(Suite("sample", command, report_flag=""), dict(os.environ))


def test_outcomes_are_counted():
    details = ["", "", "<failure/>", "<error/>", "<skipped/>"]
    cases = "".join(f"<testcase>{detail}</testcase>" for detail in details)
    assert outcomes(cases, status=1) == {"passed": 2, "failed": 2, "skipped": 1}


def test_a_suite_that_crashes_or_is_missing_fails():
    assert outcomes("<testcase/>", status=3) == {"passed": 1, "failed": 1}
    assert run_suite(Suite("absent", [str(ROOT / "absent")], ""), {}) == {"failed": 1}


def test_a_path_selects_its_own_suite_only():
    selection = Selection.parse([f"{__file__}::test_x", "adamw"], full=False)
    assert selection.within(PYTEST_FOLDERS) == [f"{__file__}::test_x"]
    assert selection.within(LIT_FOLDERS) == []
    assert selection.words == ["adamw"]
    with pytest.raises(DevError, match="tests/absent"):
        Selection.parse(["tests/absent"], full=False)


def test_includes_are_followed_into_generated_files(tmp_path):
    files = {
        "lib/a.cc": '#include "lib/a.h"\n#include <vector>\n',
        "lib/a.h": '#include "b.h"\n#include "lib/ops.h.inc"\n',
        "lib/b.h": '#include "lib/a.h"\n',
        "build/lib/ops.h.inc": "#include <map>\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    graph = IncludeGraph(tmp_path, tmp_path / "build")
    assert graph.files(tmp_path / "lib/a.cc") == [tmp_path / name for name in files]
    assert graph.headers(tmp_path / "lib/a.cc") == ['"lib/a.h"', "<vector>", '"b.h"']


@pytest.mark.parametrize(
    ("name", "allowed", "forbidden"),
    [
        ("dialects/a.td", 'include "mlir/IR/OpBase.td"', 'include "passes/b.td"'),
        ("passes/a.cc", '#include "runtime/program/layout.h"', '#include "runtime/io/file.h"'),
        ("passes/a.proto", 'import "passes/b.proto";', 'import "frontend/plan/plan.proto";'),
        ("frontend/a.h", '#include "runtime/io/file.h"', '#include "tools/run/step_log.h"'),
        ("runtime/a.cc", "#include <vector>", '#include "llvm/ADT/ArrayRef.h"'),
        ("runtime/cpu/a.cc", '#include "runtime/a.h"', '#include "../../dialects/mlir.h"'),
        ("passes/CMakeLists.txt", "link(a meshwright_schema)", "link(a meshwright_io)"),
        ("runtime/cpu/CMakeLists.txt", "link(a meshwright_io)  # No MLIR.", "link(a LLVM)"),
    ],
)
def test_a_forbidden_dependency_is_found(tmp_path, name, allowed, forbidden):
    libraries = "add_library(meshwright_schema)\nadd_library(meshwright_io)\n"
    for path, text in {
        "runtime/CMakeLists.txt": libraries,
        name: f"{allowed}\n{forbidden}",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert [fault.split(" ")[0] for fault in dependency_faults(tmp_path)] == [f"{name}:2:"]


def test_files_share_a_batch_unless_that_would_clash_or_hide_a_finding(tmp_path):
    texts = {
        "a": "namespace {\nint helper() { return 1; }\n}\n",
        "b": "namespace {\nint helper() { return 2; }\n}\n",
        "c": "using std::deque;\ndeque<int> other();\n",
        "d": "using std::deque;\n",
    }
    units = [Unit(tmp_path / name, (), set(), False, tmp_path) for name in texts]
    for unit in units:
        unit.source.write_text(texts[unit.source.name])
    batches = make_batches(units)
    assert [[u.source.name for u in batch.units] for batch in batches] == [["a", "c"], ["b"], ["d"]]
    batches[0].write(tmp_path / "joined")
    line = (tmp_path / "joined").read_text().splitlines().index("deque<int> other();") + 1
    assert batches[0].origin(line) == f"{tmp_path / 'c'}:2"


def test_a_mirror_of_the_sources_keeps_its_build_and_what_is_unchanged(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    files = {
        source: {"passes/same.cc": "a", "passes/edited.cc": "b", "cmake/new.cmake": "c"},
        copy: {"passes/same.cc": "a", "passes/edited.cc": "x", "docs/gone.md": "", "build/a.o": ""},
    }
    for root, texts in files.items():
        for name, text in texts.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
            os.utime(root / name, (1, 1))
    mirror_sources(source, copy)
    found = {str(path.relative_to(copy)): path for path in copy.rglob("*.*")}
    assert {name: found[name].read_text() for name in found} == files[source] | {"build/a.o": ""}
    assert found["passes/same.cc"].stat().st_mtime == 1 < found["passes/edited.cc"].stat().st_mtime


def test_the_source_archive_has_all_that_a_build_reads(tmp_path):
    name = build_sdist(str(tmp_path))
    with tarfile.open(tmp_path / name) as archive:
        packed = {entry.split("/", 1)[1] for entry in archive.getnames()}
    command = ["git", "ls-files", "--", ":!.*"]
    tracked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    present = {path for path in tracked.splitlines() if (ROOT / path).exists()}
    assert packed >= present | {"PKG-INFO", "tools/dev", "cmake/Wheel.cmake"}
