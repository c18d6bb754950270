"""Meshwright's command-line tools. Each becomes the program of its name in bin/."""

import os
import signal
import sys
from functools import partial


def _become(name: str) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "bin", name), [name, *sys.argv[1:]])


dist_ckpt = partial(_become, "dist-ckpt")
dist_compile = partial(_become, "dist-compile")
dist_import = partial(_become, "dist-import")
dist_lsp = partial(_become, "dist-lsp")
dist_opt = partial(_become, "dist-opt")
dist_run = partial(_become, "dist-run")
