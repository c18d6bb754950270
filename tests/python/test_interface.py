"""What is public stays, and nothing is public by accident."""

import pkgutil

import pytest

import interface


def test_every_promise_is_kept():
    promised = interface.read(interface.STORED.read_text())
    assert {"mw.Trainer", "dist-run:--steps", "plan:mesh", "report:plan"} <= promised.keys()
    assert interface.broken(promised, interface.entries()[0]) == []


@pytest.mark.parametrize("module", interface.MODULES, ids=lambda module: module.__name__)
def test_a_module_shows_only_what_it_lists(module):
    files = [each.name for each in pkgutil.iter_modules(getattr(module, "__path__", []))]
    shown = {name for name in (*vars(module), *files) if not name.startswith("_")}
    assert shown == {*module.__all__} - {"__version__"}


@pytest.mark.parametrize(
    ("before", "now", "holds"),
    [
        ("(x, n=1)", "(x, n=1, m=2, *, k=3)", True),
        ("(x, /)", "(y)", True),
        ("(x, *, a=1, b=2)", "(x=0, b=2, *, a=1)", True),
        ("(*xs, k=1)", "(*ys, k=1, **more)", True),
        ("", " settable", True),
        ("(x)", "(y)", False),
        ("(x)", "(x, /)", False),
        ("(x)", "(x, y)", False),
        ("(x)", "(x, *, y)", False),
        ("(x, n=1)", "(x)", False),
        ("(x, n=1)", "(x, n)", False),
        ("(x, n=1)", "(x, n=True)", False),
        ("(x, n=1)", "(x, *, n=1)", False),
        ("(x, n=1, m=1)", "(x, m=1, n=1)", False),
        ("(*xs)", "(first=None, *xs)", False),
        ("(x, **more)", "(x)", False),
        ("()", "", False),
        (" settable", "", False),
        (" double = 0.9", " double = 0.8", False),
        ("", " VALUE", False),
        ("", None, False),
    ],
)
def test_additions_pass_and_other_changes_do_not(before, now, holds):
    found = {"other": ""} | ({} if now is None else {"f": now})
    assert (interface.broken(interface.read(f"f{before}"), found) == []) == holds
