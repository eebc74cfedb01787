import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


@pytest.fixture
def demo_under_python_3_9(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(Path(__file__).parents[1] / name, tmp_path)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 9, 18)")
    env = os.environ | {"PYTHONPATH": str(tmp_path), "PIP_NO_INDEX": "1"}
    command = ["make", "demo", f"PYTHON={sys.executable}"]
    return lambda: subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)


def test_too_old_a_python_is_named_and_leaves_no_environment(demo_under_python_3_9, tmp_path):
    result = demo_under_python_3_9()
    assert result.returncode
    assert f"or newer, but {sys.executable} is 3.9. Name another one" in result.stderr
    assert not (tmp_path / ".venv").exists()


def test_too_old_an_environment_is_named(demo_under_python_3_9, tmp_path):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").symlink_to(sys.executable)
    assert "is 3.9. Remove .venv" in demo_under_python_3_9().stderr
