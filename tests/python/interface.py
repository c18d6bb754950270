"""Lists the public interface, and tells what of an earlier list no longer holds.

`tools/dev python tests/python/interface.py` renews interface.txt, if that breaks no promise.
"""

import ast
import dataclasses
import enum
import inspect
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
from google.protobuf import descriptor_pb2

import meshwright as mw
from meshwright import _options

STORED = Path(__file__).with_suffix(".txt")
ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(mw.__file__).parents[2] / "bin"
MODULES = (mw, mw.nn, mw.nn.functional, mw.nn.init, mw.optim, mw.amp)
# Users meet their instances, and never make one.
NOT_CALLED = (mw.Tensor, mw.Placement, mw.optim.Optimizer, mw.optim.Schedule, mw.nn.Layer)
HIDDEN_METHODS = {"__init__", "__new__", "__init_subclass__", "__post_init__", "__repr__"}
HIDDEN_METHODS |= {"__getattr__", "__setattr__", "__delattr__", "__dir__", "__getstate__"}


def _parameters(function):
    """With what `**options` stands for."""
    own = [*inspect.signature(function).parameters.values()]
    if not own or own[-1].name != "options":
        return own
    is_wrapper = function is mw.PipelineTrainer
    taken = {each.name for each in own} | ({"function", "pipeline"} if is_wrapper else set())
    options = _parameters(mw.Trainer if is_wrapper else _options.Options)
    return own[:-1] + [each for each in options if each.name not in taken]


def _signature(function, bound=False):
    parameters = _parameters(function)[bound:]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def _assigned_attributes(kind):
    """The names in `self.NAME = ...`."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(kind)))
    except (OSError, TypeError):
        return set()
    return {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if getattr(node.value, "id", "") == "self"
    }


def _members(kind):
    members = {}
    for base in reversed([base for base in kind.__mro__ if "meshwright" in base.__module__]):
        members |= dict.fromkeys(_assigned_attributes(base), "")
        if dataclasses.is_dataclass(base):
            members |= {field.name: "" for field in dataclasses.fields(base)}
        for name, value in vars(base).items():
            if name.startswith("__"):
                is_ours = inspect.isfunction(value) and "meshwright" in value.__code__.co_filename
                members |= {name: "(...)"} if is_ours and name not in HIDDEN_METHODS else {}
            elif inspect.isfunction(value) or isinstance(value, classmethod):
                members[name] = _signature(getattr(value, "__func__", value), bound=True)
            else:
                members[name] = " settable" if getattr(value, "fset", None) else ""
    if issubclass(kind, mw.optim.Optimizer) and kind not in NOT_CALLED:
        members |= dict.fromkeys({*dir(kind())} - {*dir(kind)}, " settable")
    return {name: text for name, text in members.items() if not re.match("_[^_]", name)}


def _returned_types():
    """Those that have no public name, by a function that gives one."""
    mesh, rows = mw.ProcessMesh([0]), np.zeros((1, 1))
    return {
        "draw_sharding": mw.draw_sharding([1], mesh, "_"),
        "shard_dataloader": mw.shard_dataloader([], mesh),
        "shard_tensor": mw.shard_tensor(rows, mesh, "_"),
        "nn.Layer.load_state_dict": mw.nn.Layer().load_state_dict({}),
        "topk": mw.run(mw.topk, rows, 1),
    }


def _python_names():
    """Also yields, marked by a flag, what a class has from another public one."""
    public = {
        f"{module.__name__}.{name}".replace("meshwright", "mw"): getattr(module, name)
        for module in MODULES
        for name in module.__all__
    }
    classes = {name: kind for name, kind in public.items() if inspect.isclass(kind)}
    classes |= {f"mw.{name}->": type(value) for name, value in _returned_types().items()}
    first_names = {kind: name for name, kind in reversed(classes.items())}
    for name, value in public.items():
        is_made = value not in NOT_CALLED if inspect.isclass(value) else callable(value)
        is_plain = inspect.isclass(value) and issubclass(value, BaseException | enum.Enum)
        yield name, _signature(value) if is_made and not is_plain else "", False
    for name, kind in classes.items():
        inherited = {}
        for base in kind.__mro__:
            is_builtin = base.__module__ == "builtins" and base is not object
            if (label := base.__name__ if is_builtin else first_names.get(base, name)) != name:
                yield f"{name}:is-a:{label}", "", bool(inherited)
                inherited = _members(base) | inherited | {"_": ""}
        for member, text in _members(kind).items():
            yield f"{name}.{member}".replace("->.", "->"), text, inherited.get(member) == text


def _flags():
    for tool in ("dist-import", "dist-compile", "dist-run", "dist-ckpt"):
        text = subprocess.check_output([TOOLS / tool, "--help"], text=True)
        for command in re.findall(rf"^(?:Usage:)? +{tool} ([a-z]+)", text, re.MULTILINE):
            yield f"{tool}:{command}", ""
        for usage in re.findall(r"^  (-\S+(?: \S+)*)", text.split("\nOptions:")[1], re.MULTILINE):
            words = re.split(r"[ ,=]+", usage.split(" - ")[0])
            for flag in (word for word in words if word.startswith("-")):
                yield f"{tool}:{flag}", "" if words[-1].startswith("-") else " VALUE"


def _schema_fields():
    schemas = ["frontend/plan/plan.proto", "passes/planner/cluster/cluster.proto"]
    with tempfile.NamedTemporaryFile() as file:
        protoc = Path(sys.prefix) / "bin" / "protoc"
        command = [protoc, "-I.", "--include_imports", f"--descriptor_set_out={file.name}"]
        subprocess.run([*command, *schemas], cwd=ROOT, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(file.read()).file
    pending = [(f".{each.package}", message) for each in files for message in each.message_type]
    messages = {}
    for scope, message in pending:
        messages[f"{scope}.{message.name}"] = message
        pending += [(f"{scope}.{message.name}", inner) for inner in message.nested_type]

    def fields(prefix, message):
        for field in messages[message].field:
            kind = field.Type.Name(field.type).removeprefix("TYPE_").lower()
            repeated = " repeated" * (field.label == field.LABEL_REPEATED)
            default = f" = {field.default_value}" * field.HasField("default_value")
            yield prefix + field.name, f"{repeated} {kind}{default}"
            if kind == "message":
                yield from fields(f"{prefix}{field.name}.", field.type_name)

    yield from fields("plan:", ".meshwright.plan.Plan")
    yield from fields("cluster:", ".meshwright.plan.Cluster")


def _keys(path, value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _keys(path + "." * (not path.endswith(":")) + key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _keys(f"{path}[]", item)
    elif value is not None:
        yield path, {str: " string", bool: " boolean"}.get(type(value), " number")


def _report_keys():
    """A list's keys show only if it has an entry, so between them these plans fill every list."""
    layer = mw.nn.Linear(8, 8)
    plans = (
        'mesh: "dp=2" shard { match: "x" spec: "dp" } zero { stage: 3 keep_whole: 0 }',
        "auto { ranks: 2 finalists: 2 }",
    )
    for plan in plans:
        optimizer, scaler = mw.optim.SGD(clip_norm=1), mw.amp.GradScaler()
        trainer = mw.Trainer(
            lambda x: layer(x).sum(), optimizer, scaler=scaler, plan=plan, cluster="a100"
        )
        trainer.train_batch(np.ones((4, 8), np.float32))
        yield from _keys("report:", trainer.report())
        yield from _keys("metrics:", trainer.metrics)


def entries():
    """Each name's description, and the names that follow from a base class's."""
    python = list(_python_names())
    found = {name: text for name, text, _ in python}
    for source in (_flags, _schema_fields, _report_keys):
        found |= source()
    return found, {name for name, _, is_implied in python if is_implied}


def read(text):
    return dict(re.findall(r"^([^#\s(]+)(.*)", text, re.MULTILINE))


def _parsed(signature):
    scope = {}
    exec(f"def function{signature}: ...", scope)
    return inspect.signature(scope["function"])


def accepts_every_call(now, before):
    """Whether each call that fitted `before` fits `now`, and means the same."""
    old, new = (list(_parsed(text).parameters.values()) for text in (before, now))
    kinds = inspect.Parameter
    named = (kinds.POSITIONAL_OR_KEYWORD, kinds.KEYWORD_ONLY)
    by_place = [each for each in new if each.kind < kinds.VAR_POSITIONAL]
    by_name = {each.name: each for each in new if each.kind in named}
    matched = []
    for place, each in enumerate(old):
        if each.kind in (kinds.VAR_POSITIONAL, kinds.VAR_KEYWORD):
            is_shifted = each.kind is kinds.VAR_POSITIONAL and len(by_place) != place
            if is_shifted or each.kind not in {other.kind for other in new}:
                return False
            continue
        at_place = by_place[place] if place < len(by_place) else None
        twin = at_place if each.kind is kinds.POSITIONAL_ONLY else by_name.get(each.name)
        if twin is None or (each.kind is not kinds.KEYWORD_ONLY and twin is not at_place):
            return False
        if each.default is not each.empty and repr(twin.default) != repr(each.default):
            return False
        matched.append(twin.name)
    added = [each for each in (*by_place, *by_name.values()) if each.name not in matched]
    return all(each.default is not each.empty for each in added)


def broken(promised, found):
    """A line for each entry of `promised` that is gone, or has changed for its users."""
    lines = []
    for name, before in promised.items():
        now = found.get(name)
        if now == before or (now == " settable" and not before):
            continue
        if now is None:
            lines.append(f"{name}{before} is gone")
        elif not (before[:1] == now[:1] == "(" and accepts_every_call(now, before)):
            lines.append(f"{name}{before} has become {name}{now}")
    return lines


def renew():
    found, implied = entries()
    promised = read(STORED.read_text())
    if lines := broken(promised, found):
        sys.exit("\n".join(["These promises would be broken:", *lines]))
    head = "# What every later release keeps; see docs/developing.md. interface.py writes it.\n"
    listed = sorted(found.keys() - (implied - promised.keys()))
    STORED.write_text(head + "".join(f"{name}{found[name]}\n" for name in listed))


if __name__ == "__main__":
    renew()
