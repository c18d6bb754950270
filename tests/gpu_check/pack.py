"""Usage: python -m gpu_check.pack FOLDER.  Makes the folder of `tools/dev gpu-check`."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

import cases
import models
import oracle
from bench import workloads
from gpu_check import catalog, pinn
from gpu_check.check import ARCHIVE, MANIFEST, PROGRAM
from harness import EMULATOR, ROOT, TOOLS, GpuWorkspace

PROGRAMS = ["dist-run", "dist-ckpt", "gpu_conformance"]
SCRIPTS = [Path(__file__).with_name(name) for name in ("check.py", "torch_peer.py")]
MOST_BYTES = 40_000_000
WARMUP_STEPS = 10
TOY_WARMUP_STEPS, TOY_TIMED_STEPS, TOY_BATCH = 1, 2, 2


def norm(array):
    return float(np.linalg.norm(np.asarray(array, np.float64).ravel()))


def as_stored(value, allowed_error):
    """In float32 where that takes under a hundredth of what is allowed, to save room."""
    wide = np.asarray(value, np.float64, "C")
    narrow = wide.astype(np.float32)
    return narrow if norm(wide - narrow) <= allowed_error / 100 else wide


def half_expectations(reference):
    expected = {
        f"loss {step}": (loss, oracle.HALF_LOSS_TOLERANCE * abs(loss))
        for step, loss in enumerate(reference.losses)
    }
    for name, value in reference.parameters.items():
        if name not in reference.zero_gradient:
            allowed = oracle.HALF_UPDATE_TOLERANCE * norm(value - reference.initial[name])
            expected[f"parameter {name}"] = value, allowed
    return expected


def expectations(reference):
    """The rules of oracle.assert_matches, as each tensor's value and allowed error in norm."""
    expected = {}
    for step, line in enumerate(reference.metrics):
        expected[f"loss {step}"] = line["loss"], oracle.LOSS_TOLERANCE * abs(line["loss"])
        if reference.optimizer.clip_norm is not None:
            value = line["grad_norm"]
            expected[f"grad_norm {step}"] = value, oracle.TENSOR_TOLERANCE * value
    for name, value in reference.parameters.items():
        if name not in reference.zero_gradient:
            update = oracle.UPDATE_TOLERANCE * norm(value - reference.initial[name])
            allowed = min(update, oracle.TENSOR_TOLERANCE * norm(value))
            expected[f"parameter {name}"] = value, allowed
    return expected


def input_shapes(sizes, batch):
    if "vocabulary" in sizes:
        return {name: [batch, sizes["length"]] for name in "xy"}
    if "inputs" in sizes:
        return {"x": [batch, sizes["inputs"]], "y": [batch, 1]}
    return {"x": [batch, sizes["width"]], "y": [batch, sizes.get("outputs", sizes["width"])]}


class Packer:
    def __init__(self, folder, scratch):
        self.folder = folder
        self.workspace = GpuWorkspace(scratch)
        self.exported = cases.exporter(scratch)
        self.manifest = {"cases": [], "benchmarks": []}

    def _compile(self, name, model, plan):
        """Returns the new folder that holds the program, and the number of ranks."""
        report = self.workspace.new_path("report", ".json")
        program = self.workspace.compile(model, plan, "--report", report)
        place = self.folder / "cases" / name
        place.mkdir(parents=True)
        (place / PROGRAM).write_bytes(gzip.compress(program.read_bytes()))
        classes = json.loads(report.read_text())["rank_classes"]
        return place, sum(len(each["ranks"]) for each in classes)

    def _add(self, name, model, plan, data, expected=None, **details):
        place, ranks = self._compile(name, model, plan)
        save_file({key: np.asarray(data[key], order="C") for key in data}, place / "data")
        if expected:
            values = {key: as_stored(*expected[key]) for key in expected}
            save_file(values, place / "expected")
            details["allowed_errors"] = {key: expected[key][1] for key in expected}
        self.manifest["cases"].append({"name": name, "ranks": ranks, "flags": [], **details})

    def program(self, name, program):
        """One step of a RandomProgram or a KernelProgram."""
        expected = {
            f"output {key}": (value, oracle.allowed_program_error(value, program.element))
            for key, value in program.outputs.items()
        }
        model = self.workspace.write("model", ".mlir", program.text)
        self._add(name, model, None, program.inputs, expected)

    def training(self, name, mesh, optimizer, *flags, more="", precision=""):
        """A model of tests/e2e/cases.py. `more` is added to its plan."""
        case = self.exported(name)
        reference = case.reference(optimizer, cases.GPU_STEPS)
        expected = half_expectations(reference) if precision else expectations(reference)
        parts = [name, mesh.replace("=", ""), optimizer.kind, precision, *flags]
        words = re.findall(r"\w+", " ".join(parts))
        more += f' precision: "{precision}"' if precision else ""
        plan, flags = case.plan(mesh, optimizer) + more, ["--steps", str(cases.GPU_STEPS), *flags]
        self._add("-".join(words), case.onnx, plan, case.data, expected, flags=flags)

    def bad_index(self, name, tensor, index):
        """A step that must fail, and name the index."""
        case = self.exported(name)
        data = case.data
        data[tensor].flat[0] = index
        self._add(f"{name}-bad-index", case.onnx, None, data, refusal=[f"'{tensor}'", str(index)])

    def _export(self, module, shapes, sizes, optimizer):
        """Returns the model as MLIR, and what its plan still has to say."""
        mlir = self.workspace.new_path("model", ".mlir")
        if isinstance(module, models.Pinn):
            pinn.write_mlir(sizes, shapes, optimizer.lr, mlir)
            return mlir, ""
        kind = torch.int64 if "vocabulary" in sizes else torch.float32
        inputs = {name: torch.zeros(shape, dtype=kind) for name, shape in shapes.items()}
        onnx = models.export(module, inputs, self.workspace.new_path("model", ".onnx"))
        self.workspace.tool("dist-import", onnx, "-o", mlir)
        return mlir, cases.LOSS + optimizer.plan()

    def benchmark(self, benchmark, toy):
        """Compiled without its weights, which the check makes up from their shapes."""
        sizes = benchmark.toy_sizes if toy else benchmark.sizes
        module = getattr(models, benchmark.module)(**sizes).eval()
        shapes = input_shapes(sizes, TOY_BATCH if toy else benchmark.batch)
        optimizer = oracle.Optimizer(
            "adamw", workloads.LEARNING_RATE, clip_norm=benchmark.clip_norm
        )
        mlir, plan = self._export(module, shapes, sizes, optimizer)
        mlir.write_text(re.sub(r'(, )?nn\.weights = "[^"]*"', "", mlir.read_text(), count=1))

        name = f"benchmark-{benchmark.name}{'-toy' if toy else ''}"
        self._compile(name, mlir, plan + f'precision: "{benchmark.precision}"')
        warmup = TOY_WARMUP_STEPS if toy else WARMUP_STEPS
        self.manifest["benchmarks"].append(
            {
                "name": name,
                "toy": toy,
                "module": benchmark.module,
                "sizes": sizes,
                "inputs": shapes,
                "weights": {key: list(value.shape) for key, value in module.state_dict().items()},
                "lr": optimizer.lr,
                "clip_norm": optimizer.clip_norm,
                "precision": benchmark.precision,
                "compiles": benchmark.compiles,
                "goal": benchmark.goal,
                "warmup_steps": warmup,
                "steps": warmup + (TOY_TIMED_STEPS if toy else benchmark.timed_steps),
            }
        )


def environment_libraries(program):
    """By the names under which they are loaded. The system's own are left to the other machine."""
    variables = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    listing = subprocess.check_output(["ldd", program], env=variables, text=True)
    found = {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (/\S+)", listing)}
    prefix = Path(sys.prefix).resolve()
    return {name: path for name, path in found.items() if prefix in path.parents}


def pack_runtime(archive, scratch):
    """Compressed, as oneDNN alone is larger than the whole folder may be."""
    files = {f"bin/{name}": TOOLS / name for name in PROGRAMS}
    for name in PROGRAMS:
        files |= {f"lib/{key}": path for key, path in environment_libraries(TOOLS / name).items()}
    with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
        for name, path in files.items():
            stripped = scratch / "stripped"
            subprocess.run([Path(sys.prefix) / "bin/llvm-strip", path, "-o", stripped], check=True)
            stripped.chmod(0o755)
            tar.add(stripped, name)


def pack(folder, scratch):
    packer = Packer(folder, scratch)
    catalog.add_cases(packer)
    (folder / MANIFEST).write_text(json.dumps(packer.manifest, indent=1))
    pack_runtime(folder / ARCHIVE, scratch)
    for script in (*SCRIPTS, ROOT / "examples" / "models.py"):
        shutil.copy(script, folder)


def main(destination):
    if not (EMULATOR / "libcuda.so.1").exists():
        sys.exit("the project was built without the CUDA toolkit, so there is no GPU code to check")
    if not (destination / MANIFEST).exists() and (
        destination.is_file() or any(destination.glob("*"))
    ):
        sys.exit(f"'{destination}' is not an earlier GPU check; name a new or empty folder")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "gpu-check"
        pack(folder, Path(scratch))
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        if size >= MOST_BYTES:
            sys.exit(f"the folder has {size} bytes, and must stay below {MOST_BYTES}")
        shutil.rmtree(destination / "cases", ignore_errors=True)
        shutil.copytree(folder, destination, dirs_exist_ok=True)
    print(f"Copy {destination} ({size / 1e6:.1f} MB) to a GPU machine, and run its check.py there.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
