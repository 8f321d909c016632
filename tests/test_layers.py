"""The direction of imports, and what only one module may know."""

import ast
import subprocess
import sys
from importlib.util import resolve_name

import pytest
from helpers import ROOT

# A folder imports only from those after it.
LAYERS = ["commands", "engine", "report", "evaluation", "inference", "checkpoint"]
LAYERS += ["modeling", "rcnn", "data", "ops", "config", "utils"]


def imports(file):
    package = ".".join(file.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_every_module_is_in_a_layer():
    found = {path.relative_to(ROOT / "d2kit").parts[0] for path in ROOT.glob("d2kit/**/*.py")}
    assert found == {*LAYERS, "__init__.py", "__main__.py", "cli.py"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_below(layer):
    allowed = {*LAYERS[LAYERS.index(layer) :], "__version__"}
    upward = [
        (file.name, name)
        for file in ROOT.glob(f"d2kit/{layer}/**/*.py")
        for name in imports(file)
        if name.startswith("d2kit.") and name.split(".")[1] not in allowed
    ]
    assert upward == []


@pytest.mark.parametrize("package", ["apn_d2", "diagnet_d2", "timm_d2"])
def test_a_papers_package_stands_alone(package):
    used = {
        name.split(".")[0] for file in ROOT.glob(f"{package}/**/*.py") for name in imports(file)
    }
    assert used & {"apn_d2", "diagnet_d2", "d2kit"} <= {package}


def test_only_the_run_folder_names_its_files():
    names = {"config.yaml", "results.json", "metrics.json", "log.txt", "split.json", "report.html"}
    names |= {"model_final.pth", "model_best.pth", "analysis.json", "plan.json"}
    knowing = {
        file.name
        for file in ROOT.glob("d2kit/**/*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and node.value in names
    }
    assert knowing == {"run_folder.py"}


def test_the_quick_commands_start_without_pytorch():
    modules = ", ".join(f"d2kit.commands.{name}" for name in ("check", "score", "report"))
    script = f"import sys, d2kit.cli, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
