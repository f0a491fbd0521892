"""The manual: its commands and its Python run, its links lead somewhere, and it names every flag."""

import gzip
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from fastapi.testclient import TestClient

from tests.commands import CHECKOUT
from tests.toy import corpus_of, few_reviews, train_here, write_reviews
from transnets import storage
from transnets.cli import COMMANDS, main
from transnets.config import Settings, flatten
from transnets.experiments.lineup import CompareSettings
from transnets.experiments.space import TuneSettings
from transnets.serving.http import create_app

PAGES = {page: page.read_text() for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]}
ON_RAY = {"prepare", "train", "compare", "tune", "score", "update"}
REVIEWS = few_reviews(600)


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(text):
    """The arguments of each of our commands, in a block or in a sentence."""
    lines = "".join(blocks(text, "sh")).replace("\\\n", " ").splitlines()
    for line in lines + re.findall(r"`(transnets \w+ -[^` ]+ [^`]+)`", text):
        line = re.sub(
            r".*python rayjobs/(\w+)\.py", r"transnets \1", line.replace("/predict.py", "/score.py")
        )
        if line.startswith("transnets ") and "--help" not in line:
            yield shlex.split(line, comments=True)[1:]


def page_names(wanted):
    return [page.name for page, text in PAGES.items() if any(wanted(each[0]) for each in commands(text))]


def text_of(name):
    return next(text for page, text in PAGES.items() if page.name == name)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    train_here(folder / "run", corpus_of(folder, REVIEWS), {"train.max_steps": 5, "ranker.name": "default"})
    return folder / "run"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    """A folder with every file that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    os.symlink(CHECKOUT / "configs", "configs")
    packed = gzip.compress(Path(write_reviews(Path("SOURCE"), REVIEWS)).read_bytes())
    for name in (
        "reviews.json.gz",
        "reviews.jsonl.gz",
        "reviews/a.json.gz",
        "tripadvisor/a.json.gz",
        "FILE.json.gz",
    ):
        storage.write_bytes(name, packed)
    frame = pd.DataFrame(REVIEWS)
    frame.set_axis(["Customer", "SKU", "Score", "Comment"], axis=1).to_csv("export.csv", index=False)
    frame[["user_id", "item_id"]].to_csv("pairs.csv", index=False)
    frame[["user_id", "item_id"]].to_parquet("pairs.parquet")
    frame["user_id"].to_csv("users.csv", index=False)
    frame["item_id"].to_csv("items.csv", index=False)
    frame[:3].assign(user_id="newcomer").drop(columns="rating").to_csv("new.csv", index=False)
    orders = frame.assign(date=pd.date_range("2024-01-01", periods=len(frame)))
    parts = {"orders": orders[:-20], "today": orders[-20:], "leavers": orders[["user_id"]][-1:]}
    parts |= {"train": orders[:-200], "validation": orders[-200:-100], "test": orders[-100:]}
    parts["catalogue"] = (
        frame[["item_id"]].drop_duplicates().assign(title="A place", cuisine="curry", price=18)
    )
    for name, part in parts.items():
        part.to_csv(f"{name}.csv", index=False)


@pytest.mark.parametrize("page", sorted({*page_names(lambda command: command not in ON_RAY)} - {"shop.md"}))
def test_the_commands_that_use_a_model_run(page, first_run, capsys):
    shutil.copytree(first_run, "runs/first")
    for arguments in commands(text_of(page)):
        if arguments[0] not in (*ON_RAY, "serve"):
            assert (main(arguments), bool(capsys.readouterr().out)) == (0, True), arguments


@pytest.mark.parametrize("page", page_names(ON_RAY.__contains__))
def test_the_commands_that_start_ray_pass_the_checks_of_their_flags(page, monkeypatch):
    class Reached(Exception):
        pass

    def job(*_):
        raise Reached

    for name in ("update", "prepare", "train", "compare", "tune", "predict"):  # update imports the real train
        monkeypatch.setattr(f"transnets.jobs.{name}.{name}", job)
    storage.write_bytes("runs/sweep/best.yaml", b"seed: 0")
    for arguments in commands(text_of(page)):
        if arguments[0] in ON_RAY:
            with pytest.raises(Reached):
                pytest.fail(f"{arguments} gave {main(arguments)}")


@pytest.mark.slow
@pytest.mark.usefixtures("ray_cluster")
@pytest.mark.parametrize(
    "page",
    ["README.md", "data.md", "corpus.md", "predicting.md", "tuning.md", "comparing.md", "protocols.md"],
)
def test_the_commands_that_start_ray_run_in_short(page, bucket, first_run):
    short = {
        "train": "--train.max_steps 3",
        "compare": "--train.max_steps 3 --compare.models [bias,transnet] --compare.seeds [0]",
        "tune": "--train.max_steps 3 --tune.trials 1",
    }
    published = ["reviews", "reviews_Electronics.json.gz"]
    if page == "tuning.md":
        sets = yaml.safe_load(Path("configs/sweep-all.yaml").read_text())["tune"]["datasets"]
        published = [f"reviews/{name}" for name in sets.values()]
    for name in published:
        storage.copy("reviews.json.gz" if name.endswith(".gz") else "SOURCE", f"{bucket}/{name}")
    if page == "predicting.md":
        storage.copy("pairs.parquet", f"{bucket}/pairs/a.parquet")
        shutil.copytree(first_run, "runs/first")
        for file in filter(Path.is_file, Path("runs/first").rglob("*")):
            storage.copy(str(file), f"{bucket}/{file}")
    for command, *arguments in commands(text_of(page)):
        if command in ON_RAY and (command, page) != ("train", "predicting.md"):
            shutil.rmtree("corpus", ignore_errors=True)
            arguments = [argument.replace("s3://my-bucket", bucket) for argument in arguments]
            assert main([command, *arguments, *short.get(command, "").split()]) == 0, arguments


@pytest.mark.usefixtures("ray_cluster")
def test_the_shop_goes_from_its_files_to_a_server_that_follows_its_update():
    (body,) = re.findall(r"curl localhost:8000/recommend --json '(.*)'", text_of("shop.md"))
    for command, *arguments in commands(text_of("shop.md")):
        if command == "serve":
            client = TestClient(app := create_app(arguments[0]))
            before = client.post("/recommend", json=json.loads(body)).json()
        else:
            assert main([command, *arguments, *["--train.max_steps=3"] * (command in ON_RAY)]) == 0
    app.state.live.refresh()
    after = client.post("/recommend", json=json.loads(body)).json()
    assert (len(before["items"]), len(after["items"]), before["model"] != after["model"]) == (3, 3, True)


def test_the_python_that_uses_a_model_runs(first_run):
    shutil.copytree(first_run, "runs/first")
    exec("".join(blocks(text_of("predicting.md"), "python")), names := {})
    assert not names["model"].predict("newcomer", "restaurant-7").cold


@pytest.mark.slow
@pytest.mark.usefixtures("ray_cluster")
def test_the_python_that_trains_runs():
    exec("".join(blocks(text_of("data.md"), "python")), names := {})
    assert len(names["model"].recommend("diner-1")) == 10


def test_every_link_leads_to_a_file_and_a_heading():
    for page, text in PAGES.items():
        for path, heading in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            titles = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert (target.exists(), heading in ["", *anchors]) == (True, True), (page.name, path, heading)


def test_every_command_and_setting_is_named():
    settings = flatten(Settings()) | flatten(CompareSettings(), "compare.") | flatten(TuneSettings(), "tune.")
    manual = "".join(PAGES.values())
    assert [name for name in settings if f"--{name}" not in manual] == []
    assert [name for name in COMMANDS if f"transnets {name}" not in manual] == []
    for name, default in re.findall(r"^\| `--(\S+)` \| `?([\d,.]+|true|false)`? \|", manual, re.MULTILINE):
        assert settings[name] == yaml.safe_load(default.replace(",", "")), name
