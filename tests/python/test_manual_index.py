"""The manual names all that there is, and nothing that is not there."""

import importlib
import inspect
import pkgutil
import re

import pytest

import meshwright as mw
from harness import ROOT
from manual import FENCE

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SCHEMAS = {
    "frontend/plan/plan.proto": ["plan", "auto", "large-models"],
    "passes/training/optimizer.proto": ["plan"],
    "passes/pipeline/pipeline.proto": ["pipelines"],
    "passes/zero/zero.proto": ["memory"],
}
PREFIXES = {
    "PyTorch": {"dist": "torch.distributed"}
    | {
        name: f"torch.distributed.{name}" for name in ("tensor", "fsdp", "pipelining", "checkpoint")
    },
    "JAX": {"lax": "jax.lax", "sharding": "jax.sharding"},
    "Meshwright": {"mw": "meshwright"},
}


def text_of(page):
    return (ROOT / "docs" / f"{page}.md").read_text()


def prose(text):
    return FENCE.sub("", text)


def code_in(text):
    spans = re.findall(r"`([^`]+)`", prose(text))
    return "\n".join(spans + [block for _, block in FENCE.findall(text)])


def words_in(*pages):
    return {word for page in pages for word in re.findall(r"\w+", code_in(text_of(page)))}


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path.read_text()), re.MULTILINE)
    titles = [re.sub(r"\]\(.*?\)", "", heading) for heading in headings]
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


def links(text):
    return re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose(text)))


def fields_of(schema):
    return set(re.findall(r"(\w+) = \d+ ?[;\[]", (ROOT / schema).read_text()))


def column(title):
    """The code in that column of the tables of names."""
    found = []
    for table in re.findall(r"^\| Meshwright .*\n(?:\|.*\n)+", text_of("names"), re.MULTILINE):
        head, _, *rows = ([cell.strip() for cell in row.split("|")] for row in table.splitlines())
        if title in head:
            found += [name for row in rows for name in code_in(row[head.index(title)]).splitlines()]
    assert len(found) > 25
    return found


def resolve(name, library):
    first, rest = name.split(".", 1)
    return pkgutil.resolve_name(f"{PREFIXES[library].get(first, first)}.{rest}")


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for name, anchor in links(page.read_text()):
            path = page.parent / name if name else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text().split("## Documentation")[1]
    assert sorted(ROOT / name for name, _ in links(table)) == PAGES[1:]


@pytest.mark.parametrize(
    ("tool", "page"),
    [
        ("dist-import", "tools"),
        ("dist-compile", "tools"),
        ("dist-run", "running"),
        ("dist-ckpt", "checkpoints"),
    ],
)
def test_a_tools_table_has_its_flags_and_no_others(workspace, tool, page):
    flag = r"(?<![\w-])--?[a-z][\w-]*"
    options = workspace.tool(tool, "--help").split("\nOptions:")[1]
    usages = re.findall(r"^  (-\S+(?: --\S+)?)", options, re.MULTILINE)
    offered = set(re.findall(flag, " ".join(usages))) - {"-h", "--help", "--version"}
    section = text_of(page).split(f"\n## {tool}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\|.*", section, re.MULTILINE)
    assert set(re.findall(flag, code_in("\n".join(rows)))) == offered


@pytest.mark.parametrize("schema", SCHEMAS)
def test_each_field_of_a_plan_is_described(schema):
    assert len(fields_of(schema)) > 5
    assert not fields_of(schema) - words_in(*SCHEMAS[schema])


@pytest.mark.parametrize("name", ["", ".nn", ".nn.functional", ".nn.init", ".optim", ".amp"])
def test_each_public_name_is_in_the_python_reference(name):
    module = importlib.import_module(f"meshwright{name}")
    members = inspect.getmembers(module, callable)
    defined = [name for name, value in members if inspect.getmodule(value) is module]
    public = {name for name in getattr(module, "__all__", defined) if not name.startswith("_")}
    assert public
    assert not {re.sub(r"[123]d$", "", name) for name in public} - words_in("python")


@pytest.mark.parametrize("kind", [mw.Trainer, mw.PipelineTrainer])
def test_each_method_of_a_trainer_is_described(kind):
    public = {name for name in dir(kind) if not name.startswith("_")}
    assert not public - words_in("python", "pipelines", "checkpoints")


def test_our_names_in_the_table_exist():
    fields = set().union(*map(fields_of, SCHEMAS))
    for name in column("Meshwright"):
        if name.startswith("mw."):
            resolve(name, "Meshwright")
        elif name.startswith('"'):
            mw.draw_schedule(mw.Pipeline("pp", micro_batches=4, schedule=name.strip('"')), stages=2)
        else:
            assert set(re.findall(r"[a-z_]+", name)) <= fields


@pytest.mark.full
@pytest.mark.parametrize("library", ["PyTorch", "JAX"])
def test_their_names_in_the_table_exist(library):
    pytest.importorskip({"PyTorch": "torch", "JAX": "jax"}[library])
    for name in column(library):
        resolve(name, library)
