"""Reads the manual's code blocks, and follows a page as its reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

from harness import ROOT, TIMEOUT_SECONDS, TOOLS

FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w-]+\.\w+)\n")


def blocks(page):
    """The language and the text of each code block of a page, such as "docs/python.md"."""
    return FENCE.findall((ROOT / page).read_text())


def examples(page, language="python"):
    return [text for found, text in blocks(page) if found == language]


def script_of(page):
    return "\n".join(examples(page))


def shell(workspace, commands):
    """Runs commands with the built tools and Python on PATH. Returns their standard output."""
    path = os.pathsep.join([str(TOOLS), str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = {"PATH": path, "PYTHONPATH": str(TOOLS.parent / "python")}
    result = subprocess.run(
        ["bash", "-ec", commands],
        cwd=workspace.folder,
        env=os.environ | variables | workspace.variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )
    assert result.returncode == 0, f"{commands}\nended with {result.returncode}\n{result.stderr}"
    return result.stdout


def follow(page, workspace, run=shell):
    """Saves each block that starts with a file's name, and runs the commands that install nothing.

    Returns what they print.
    """
    printed = ""
    for language, text in blocks(page):
        if name := FILE_NAME.match(text):
            (workspace.folder / name[1]).write_text(text)
        elif language == "sh" and "pip install" not in text:
            printed += run(workspace, text)
    return printed
