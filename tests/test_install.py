"""The package as pip installs it, used far from the checkout."""

import csv
import shutil
import sys

import pytest

from tests.commands import CHECKOUT, Command, run
from tests.toy import few_reviews, write_reviews
from transnets.cli import COMMANDS

pytestmark = pytest.mark.slow

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")


def wheel(project):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir=dist", ".", cwd=project)
    [file] = project.glob("dist/*.whl")
    return file


def git_url(project):
    git = ("git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for action in ("init", "add .", "commit --no-gpg-sign --message=all"):
        run(*git, *action.split())
    return f"git+{project.as_uri()}"


def modules(folder):
    return {file.relative_to(folder) for file in folder.glob("transnets/**/*.py")}


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_package_prepares_trains_and_predicts(tmp_path, package):
    project, site, home = tmp_path / "project", tmp_path / "site", tmp_path / "home"
    shutil.copytree(CHECKOUT / "transnets", project / "transnets", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, project)
    expected = modules(project)
    run(*PIP, "install", *OFFLINE, f"--target={site}", package(project))
    shutil.rmtree(project)
    assert modules(site) == expected  # an editable install of the checkout would fill any gap unseen

    def output(*command):
        with Command(*command, cwd=home, PYTHONPATH=str(site)) as job:
            assert job.wait() == 0
            return job.out

    def transnets(arguments):
        return output(site / "bin/transnets", *arguments.split())

    home.mkdir()
    assert output(sys.executable, "-c", "import transnets; print(transnets.__file__)").startswith(str(site))
    for name in COMMANDS:
        assert f"usage: transnets {name}" in transnets(f"{name} --help")
    write_reviews(home / "reviews.jsonl", few_reviews(500))
    transnets("prepare --data.source reviews.jsonl --data.corpus corpus")
    assert ": 5 steps at" in transnets("train --data.corpus corpus --run.dir run --train.max_steps 5")
    (home / "pairs.csv").write_text("user_id,item_id\ndiner-1,restaurant-1\n")
    transnets("predict run pairs.csv --output out.csv")
    [row] = csv.DictReader((home / "out.csv").read_text().splitlines())
    assert 1 <= float(row["prediction"]) <= 5
