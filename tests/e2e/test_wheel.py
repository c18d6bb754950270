"""The wheel, installed in a new virtual environment that has nothing of the toolchain."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import manual
import oracle
import readme
from cases import GPU_STEPS, OPTIMIZERS, STEPS
from devtool.package import packing_environment
from harness import ROOT, TIMEOUT_SECONDS, TOOLS, Workspace
from test_launchers import mpirun
from test_tools import TOOL_NAMES

pytestmark = pytest.mark.full

TOOLCHAIN = Path(sys.prefix).resolve()
HIDDEN = [TOOLCHAIN, TOOLS.parent, ROOT]
ADAMW = OPTIMIZERS["adamw"]
HIDE = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@"'
NAMESPACE = ["unshare", "--map-root-user", "--mount", "sh", "-c", HIDE, "sh"]


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def hiding_command():
    """Mounts empty folders over the toolchain and the checkout, where the system allows it."""
    command = [*NAMESPACE, *map(str, HIDDEN), "--"]
    if not shutil.which("unshare"):
        return []
    trial = subprocess.run([*command, "true"], capture_output=True, check=False)
    return command if trial.returncode == 0 else []


def outside_python():
    """The system's if it is new enough, since it has the system's old C++ library."""
    if found := shutil.which("python3", path=os.defpath):
        question = "import sys; print(*sys.version_info[:2], sys.executable)"
        major, minor, program = output_of(found, "-c", question).split(maxsplit=2)
        if (int(major), int(minor)) >= (3, 11):
            return f"{major}.{minor}", program.strip()
    return "3.11", packing_environment("3.11") / "bin" / "python"


def install(source, folder):
    output_of(outside_python()[1], "-m", "venv", "--without-pip", folder)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    output_of(*pip, "install", source, cwd=folder, env=variables)
    return folder


class Installed(Workspace):
    """Has only the environment's programs on PATH, so no compiler and no linker."""

    def __init__(self, folder, environment):
        super().__init__(folder)
        self.programs = environment / "bin"
        self.variables = {"PATH": self.programs, "HOME": folder}
        self.hiding = hiding_command()
        self.launcher = []

    def _call(self, tool, arguments):
        settings = [f"{name}={value}" for name, value in self.variables.items()]
        launcher = self.launcher if tool in ("dist-run", "python") else []
        command = [*self.hiding, "env", "-i", *settings, *launcher, self.programs / tool]
        return subprocess.run(
            [*map(str, command), *map(str, arguments)],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    output_of(ROOT / "tools" / "dev", "package", "--python", outside_python()[0], folder)
    (path,) = folder.iterdir()
    return path


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("environment"))


@pytest.fixture
def installed(environment, tmp_path):
    return Installed(tmp_path, environment)


def assert_trains_from_the_command_line(installed, case, steps=STEPS):
    program = installed.compile(case.onnx, case.plan("dp=2, tp=2", ADAMW))
    run = installed.train(program, case.data, steps=steps)
    oracle.assert_matches(run, case.reference(ADAMW, steps))


def assert_trains_from_python(installed):
    script = installed.write("example", ".py", readme.python_example())
    losses = [float(word) for word in installed.tool("python", script).split()]
    processes = 2 if installed.launcher else 1
    expected = readme.losses_in_pytorch(Workspace(installed.folder))
    oracle.assert_losses_match(sorted(losses), sorted(expected * processes))


def run_installed(installed, commands):
    """The environment has no PyTorch, so the export takes the tests' own."""
    printed = ""
    for line in commands.splitlines():
        if line.startswith("python "):
            printed += manual.shell(Workspace(installed.folder), line)
        else:
            printed += installed.tool(*shlex.split(line))
    return printed


def test_the_wheel_is_small_and_has_the_licences(wheel):
    assert wheel.stat().st_size < 150e6
    names = zipfile.ZipFile(wheel).namelist()
    licensed = {found[1] for name in names if (found := re.search(r"/licenses/([^/]+)/.", name))}
    assert licensed >= {"libabseil", "libonnx", "libprotobuf", "libstdcxx", "mlir", "onednn"}


def test_the_toolchain_is_out_of_reach(installed):
    if not installed.hiding:
        pytest.skip("this system allows no mount namespace")
    script = "import os, sys; print(os.listdir(sys.argv[1]), os.listdir(sys.argv[2]))"
    assert installed.tool("python", "-c", script, TOOLCHAIN, ROOT) == "[] []\n"


def test_nothing_is_loaded_from_the_toolchain_even_where_it_is_visible(installed):
    installed.hiding = []
    script = "import meshwright; print(open('/proc/self/maps').read())"
    listings = [installed.tool("python", "-c", script)]
    programs = sorted(installed.programs.parent.glob("lib/*/*/meshwright_tools/bin/*"))
    assert [program.name for program in programs] == sorted([*TOOL_NAMES, "dist-lsp"])
    listings += [output_of(shutil.which("ldd"), program, env={}) for program in programs]
    for listing in listings:
        assert "libprotobuf-meshwright" in listing
        assert "not found" not in listing
        assert not [folder for folder in HIDDEN if f"{folder}/" in listing], listing
    assert "libmeshwright.so" not in listings[-1], "dist-run needs the compiler"


def test_each_tool_starts_and_keeps_its_status(installed):
    for tool in [*TOOL_NAMES, "dist-lsp"]:
        assert tool in installed.tool(tool, "--version")
        installed.refused(tool, "--no-such-flag", mentions=["no-such-flag"])


def test_training_from_the_command_line(installed, exported):
    assert_trains_from_the_command_line(installed, exported("gpt-uneven"))


def test_the_readmes_commands(installed):
    manual.follow("README.md", installed, run_installed)
    readme.assert_commands_trained(installed)


def test_convolutions_and_predictions(installed, exported):
    case = exported("cnn")
    program = installed.compile(case.onnx, case.plan("", ADAMW), "--report", "report.json")
    assert json.loads((installed.folder / "report.json").read_text())["predicted_step_ms"] > 0
    oracle.assert_matches(installed.train(program, case.data, steps=STEPS), case.reference(ADAMW))


def test_training_from_python(installed):
    assert_trains_from_python(installed)


def test_the_cuda_target(installed, gpu, exported):
    installed.hiding, installed.target_flags = [], gpu.target_flags
    installed.variables |= gpu.variables
    if nvcc := shutil.which("nvcc"):
        installed.variables["CUDA_HOME"] = Path(nvcc).resolve().parents[1]
    assert_trains_from_the_command_line(installed, exported("gpt-small"), GPU_STEPS)


def test_mpi_comes_from_the_system(installed, exported):
    installed.hiding = []
    installed.variables |= {"PATH": os.environ["PATH"], "MESHWRIGHT_SHARED_MEMORY": 0}
    installed.variables["LD_LIBRARY_PATH"] = TOOLCHAIN / "lib"
    installed.launcher = mpirun(4)
    assert_trains_from_the_command_line(installed, exported("gpt-uneven"))
    installed.launcher = mpirun(2)
    assert_trains_from_python(installed)


@pytest.mark.parametrize("source", ["folder", "git"])
def test_pip_builds_it_from_the_sources(source, tmp_path_factory, exported):
    if source == "git" and not os.environ.get("MESHWRIGHT_TEST_GIT_INSTALL"):
        pytest.skip("it compiles everything again; set MESHWRIGHT_TEST_GIT_INSTALL=1")
    address = ROOT if source == "folder" else f"git+{ROOT.as_uri()}"
    environment = install(address, tmp_path_factory.mktemp("environment"))
    installed = Installed(tmp_path_factory.mktemp("work"), environment)
    assert_trains_from_python(installed)
    assert_trains_from_the_command_line(installed, exported("gpt-uneven"))
