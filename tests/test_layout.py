"""Imports point down the layers, and heavy libraries stay where they belong."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import skreservoir

PACKAGE = Path(skreservoir.__file__).parent
LAYERS = [
    {"__init__"},
    {"plot"},
    {"model_selection", "metrics", "diagnostics", "_pipeline", "_naive"},
    {"_hierarchy"},
    {"_echo_state"},
    {"_latent_ode"},
    {"_ode_net"},
    {"_forecasting", "_ode_parameters"},
    {"_features"},
    {"_data"},
    {"_time"},
    NUMERICAL := {"_reservoir", "_smoothing", "_state_space", "_torch"},
    {"datasets", "_base"},
    {"_saving"},
    {"exceptions", "_compat", "_jit", "_limits", "_progress", "_typing"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
ONLY_IMPORTER = {"matplotlib": "plot", "torch": "_torch", "torchdiffeq": "_torch"}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize(
    "path", sorted(p.relative_to(PACKAGE) for p in PACKAGE.rglob("*.py")), ids=str
)
def test_imports_follow_the_layout(path):
    part = path.parts[0].removesuffix(".py")
    for library, *rest in imported_names(PACKAGE / path):
        if library == "skreservoir" and rest[0] != part:
            assert DEPTH[rest[0]] > DEPTH[part]
        assert ONLY_IMPORTER.get(library, part) == part
        if library == "sklearn" and any(name.startswith("_") for name in rest):
            assert part == "_compat"
        if part in NUMERICAL:
            assert {library, *rest[:1]}.isdisjoint({"pandas", "sklearn", "_compat", "_base"})


def test_importing_loads_neither_torch_nor_matplotlib():
    code = "import sys, skreservoir; print({'torch', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
