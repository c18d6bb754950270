"""What docs/extending.md offers: dumps of the IR, the language server and the reference pages."""

import filecmp
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from devtool.reference import reference_pages
from harness import ROOT, TIMEOUT_SECONDS, TOOLS

MODEL = ROOT / "examples" / "mlp.mlir"


@pytest.mark.parametrize("fixture", ["workspace", "gpu"])
def test_each_dump_can_be_carried_on_from(request, fixture):
    workspace = request.getfixturevalue(fixture)
    program = workspace.compile(MODEL, None, "--no-source", "--dump-ir", "dumps")
    flags = workspace.tool("dist-compile", "--list-passes", *workspace.target_flags).split()
    dumps = sorted((workspace.folder / "dumps").iterdir())
    steps = ["import", *(flag.removeprefix("--") for flag in flags)]
    assert [path.name for path in dumps] == [f"{i:02}-{step}.mlir" for i, step in enumerate(steps)]
    assert "nn.minimize" in dumps[0].read_text()
    for done in (steps.index("decompose"), steps.index("partition"), len(flags)):
        rest = workspace.new_path("rest", ".mlir")
        workspace.tool("dist-opt", dumps[done], *flags[done:], "--mlir-print-debuginfo", "-o", rest)
        carried_on = workspace.compile(rest, None, "--no-source")
        assert filecmp.cmp(carried_on, program, shallow=False), steps[done]


def test_dumps_go_only_into_a_new_or_empty_folder(workspace):
    (workspace.folder / "used").mkdir()
    (workspace.folder / "used" / "00-import.mlir").write_text("mine")
    for folder in ("used", "used/00-import.mlir", "absent/dumps"):
        command = ["dist-compile", MODEL, "-o", "program", "--dump-ir", folder]
        workspace.refused(*command, mentions=[folder])
    assert (workspace.folder / "used" / "00-import.mlir").read_text() == "mine"


def talk_to_the_language_server(*messages):
    def framed(message):
        text = json.dumps({"jsonrpc": "2.0", **message})
        return f"Content-Length: {len(text)}\r\n\r\n{text}"

    opening = {"id": 0, "method": "initialize", "params": {"capabilities": {}}}
    ending = [{"id": -1, "method": "shutdown"}, {"method": "exit"}]
    requests = "".join(map(framed, [opening, *messages, *ending])).encode()
    output = subprocess.check_output([TOOLS / "dist-lsp"], input=requests, timeout=TIMEOUT_SECONDS)
    return [json.loads(part) for part in re.split(rb"Content-Length: \d+\r\n\r\n", output)[1:]]


def test_the_language_server_knows_our_dialects():
    text = MODEL.read_text()
    lines = text.splitlines()

    def place(word):
        line = next(number for number, each in enumerate(lines) if word in each)
        return {"line": line, "character": lines[line].index(word) + 1}

    def opened(name, content):
        document = {"uri": f"file:///{name}", "languageId": "mlir", "version": 1, "text": content}
        return {"method": "textDocument/didOpen", "params": {"textDocument": document}}

    use = {"textDocument": {"uri": "file:///good"}, "position": place("%z : ")}
    replies = talk_to_the_language_server(
        opened("good", text),
        opened("bad", text.replace('"bi,hi->bh"', '"bi,hi->hb"')),
        {"id": 1, "method": "textDocument/definition", "params": use},
    )
    good, bad = (reply["params"]["diagnostics"] for reply in replies if "params" in reply)
    assert good == []
    assert [each["range"]["start"]["line"] for each in bad] == [place("%z = ")["line"]]
    assert "nn.dot" in bad[0]["message"]
    (definition,) = next(reply["result"] for reply in replies if reply.get("id") == 1)
    assert definition["range"]["start"]["line"] == place("%z = ")["line"]


def test_the_reference_is_current_and_whole(workspace):
    pages = reference_pages(Path(sys.prefix))
    stale = [path.name for path, text in pages.items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `tools/dev reference`"
    text = "".join(pages.values())
    for line in workspace.tool("dist-opt", "--list-ops").splitlines():
        assert f"### `{line.split()[0]}`" in text
    for target in ("cpu", "cuda"):
        for flag in workspace.tool("dist-compile", "--list-passes", "--target", target).split():
            assert f"| `{flag.removeprefix('--')}` |" in text
