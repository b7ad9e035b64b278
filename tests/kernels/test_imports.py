"""cubeops is written as any user would write it."""

import ast
import re
from importlib import import_module
from pathlib import Path

import cubefarm
import cubejit
import cubeops

PUBLIC_MODULES = ("cubejit.arrays", "cubejit.dtypes")
DOCS = Path(__file__).parents[2] / "docs"


def names_used(path):
    """The full name of all that a file imports, or takes from what it imports."""
    nodes, imported = list(ast.walk(ast.parse(path.read_text()))), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            imported |= {each.asname or each.name: each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
    yield from imported.values()
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            module = imported.get(node.value.id)
            if module in ("cubejit", "cubefarm", *PUBLIC_MODULES):
                yield f"{module}.{node.attr}"


def is_public(name):
    module, _, attribute = name.rpartition(".")
    if name in ("cubejit", "cubefarm", *PUBLIC_MODULES):
        return True
    if module == "cubejit":
        return not attribute.startswith("_") and not isinstance(getattr(cubejit, attribute), type(cubejit))
    return module in ("cubefarm", *PUBLIC_MODULES) and attribute in import_module(module).__all__


def test_cubeops_uses_only_public_names():
    used = {name for path in Path(cubeops.__file__).parent.rglob("*.py") for name in names_used(path)}
    ours = {name for name in used if name.startswith((cubejit.__name__, cubefarm.__name__))}
    assert {"cubejit.threads", "cubejit.arrays.strides", "cubefarm.TunableSet"} <= ours
    assert not {name for name in ours if not is_public(name)}


def test_the_public_modules_are_documented():
    page = (DOCS / "arrays.md").read_text()
    for module in PUBLIC_MODULES:
        assert not [name for name in import_module(module).__all__ if not re.search(rf"`{name}\b", page)]
