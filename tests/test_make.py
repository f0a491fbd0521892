"""`make` builds its environment with the Python of `.python-version`, and with no other."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from tests.commands import CHECKOUT

THIS = "{}.{}".format(*sys.version_info)


@pytest.fixture
def make(tmp_path):
    """Runs `make environment` in a checkout that asks for `version`."""
    shutil.copy(CHECKOUT / "Makefile", tmp_path)
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"

    def make(version, *arguments):
        (tmp_path / ".python-version").write_text(f"{version}\n")
        command = ["make", "environment", *arguments]
        return subprocess.run(command, cwd=tmp_path, env={"PATH": path}, capture_output=True, text=True)

    return make


def test_it_finds_the_python_by_its_version_and_keeps_the_environment(make, tmp_path):
    first, second = make(THIS), make(THIS)
    assert (first.returncode, first.stdout) == (0, f"python{THIS} -m venv .venv\n")
    assert (tmp_path / ".venv/bin/pip").exists()
    assert (second.returncode, second.stdout) == (0, "")


@pytest.mark.parametrize("arguments", [[], [f"PYTHON={sys.executable}"]], ids=["missing", "another"])
def test_without_that_python_it_says_so_and_builds_nothing(make, tmp_path, arguments):
    result = make("3.99", *arguments)
    assert (result.returncode, (tmp_path / ".venv").exists()) == (2, False)
    assert result.stderr.startswith("TransNets needs Python 3.99")


def test_an_environment_of_another_python_is_refused_and_left_alone(make, tmp_path):
    venv.create(tmp_path / ".venv", symlinks=True)
    result = make("3.99")
    assert (result.returncode, (tmp_path / ".venv/bin/python").exists()) == (2, True)
    assert result.stderr.startswith(".venv has no working Python 3.99. Delete it")
