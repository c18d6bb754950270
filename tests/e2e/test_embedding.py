"""`cmake --install`, and examples/embed built against what it installs."""

import re
import subprocess

import pytest
from safetensors.numpy import load_file

import oracle
from cases import GPU_STEPS, OPTIMIZERS
from harness import ROOT, TOOLS

pytestmark = pytest.mark.full


def output_of(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def setting(name):
    cache = (TOOLS.parent / "CMakeCache.txt").read_text()
    return re.search(rf"^{name}:\w+=(.*)$", cache, re.MULTILINE)[1]


def install(prefix, *flags):
    output_of(setting("CMAKE_COMMAND"), "--install", TOOLS.parent, "--prefix", prefix, *flags)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it was installed, which must make no difference."""
    folder = tmp_path_factory.mktemp("installed")
    install(folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def example(prefix, tmp_path_factory):
    folder, cmake = tmp_path_factory.mktemp("embed"), setting("CMAKE_COMMAND")
    flags = [f"-D{name}={setting(name)}" for name in ("CMAKE_CXX_COMPILER", "CMAKE_MAKE_PROGRAM")]
    flags += ["-G", setting("CMAKE_GENERATOR"), f"-DCMAKE_PREFIX_PATH={prefix}"]
    output_of(cmake, "-S", ROOT / "examples" / "embed", "-B", folder, *flags)
    output_of(cmake, "--build", folder)
    return folder / "train"


@pytest.mark.parametrize("fixture", ["workspace", "gpu"])
def test_the_example_trains(request, fixture, prefix, example, exported):
    workspace, case = request.getfixturevalue(fixture), exported("gpt-small")
    optimizer = OPTIMIZERS["sgd"]
    plan = workspace.write_plan(case.plan("dp=2, tp=2", optimizer))
    flags = ["--plan", plan, *workspace.target_flags, "-o", "program"]
    workspace.tool(prefix / "bin" / "dist-compile", case.onnx, *flags)
    data = workspace.write_tensors(case.data)
    printed = workspace.tool(example, "program", data, GPU_STEPS, "weights")
    metrics = [{"loss": float(loss)} for loss in re.findall(r" loss (\S+)", printed)]
    run = oracle.Run(metrics, {}, load_file(workspace.folder / "weights"))
    reference = case.reference(optimizer, GPU_STEPS)
    oracle.assert_losses_match(run.losses, reference.losses)
    oracle.assert_parameters_match(run, reference)
    workspace.refused(example, "absent", data, 1, "more", mentions=["absent"])


def test_the_runtime_installs_and_runs_alone(workspace, exported, example):
    case, prefix = exported("gpt-small"), workspace.folder / "runtime"
    install(prefix, "--component", "runtime")
    assert sorted(path.name for path in prefix.glob("bin/*")) == ["dist-ckpt", "dist-run"]
    for program in (prefix / "bin" / "dist-run", example):
        assert not re.search("libMLIR|libLLVM|libonnx", output_of("ldd", program))
    program = workspace.compile(case.onnx, case.plan("dp=2", OPTIMIZERS["sgd"]), "--cpu", "x86-64")
    flags = ["--data", workspace.write_tensors(case.data), "--outputs", "outputs"]
    workspace.tool(prefix / "bin" / "dist-run", program, *flags)
    loss = load_file(workspace.folder / "outputs")["loss"]
    oracle.assert_losses_match([loss], case.reference(OPTIMIZERS["sgd"], 1).losses)
