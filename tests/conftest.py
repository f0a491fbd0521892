"""What every test may ask for: Ray, a real S3 server, and the reference data."""

import os
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from cluster.s3_server import MISSING, S3Server, find_weed
from transnets.cli import main
from transnets.jobs.session import start_ray

pytest.register_assert_rewrite("tests.commands", "tests.outcomes")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _idle_s3(tmp_path_factory):
    """Set the session's environment before any fixture starts Ray, whose workers inherit it.

    The S3 server has its address and keys from here on, but runs only once a test asks for it.
    """
    folder = tmp_path_factory.mktemp("session")
    server = S3Server(folder / "s3")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name == "RAY_ADDRESS"]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        patch.delenv("TRANSNETS_TOKEN", raising=False)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        use_folders(patch, folder)
        yield server
    server.stop()


@pytest.fixture(autouse=True)
def _own_folders(monkeypatch, tmp_path_factory):
    use_folders(monkeypatch, tmp_path_factory.mktemp("folders"))


def use_folders(patch, folder):
    patch.setenv("TRANSNETS_STORAGE", str(folder / "storage"))
    patch.setenv("TRANSNETS_CACHE", str(folder / "cache"))


@pytest.fixture(scope="session")
def ray_cluster():
    """A private Ray in this process. Its workers keep the session's storage and cache folders."""
    import ray

    start_ray()
    yield
    ray.shutdown()


@pytest.fixture(scope="session")
def s3_server(_idle_s3):
    """The running server. For an outage, call its stop() and later its start()."""
    if find_weed() is None:
        pytest.skip(MISSING)
    _idle_s3.start()
    return _idle_s3


@pytest.fixture
def bucket(s3_server):
    """The URL of a new, empty bucket."""
    yield s3_server.make_bucket(f"test-{uuid.uuid4().hex[:12]}")
    s3_server.start()  # in case the test left it stopped


@pytest.fixture(params=["disk", "bucket"])
def anywhere(request, tmp_path):
    """The URL of a folder that is not there yet: once on disk, and once in a bucket."""
    return f"{tmp_path if request.param == 'disk' else request.getfixturevalue('bucket')}/folder"


@pytest.fixture
def mlflow_runs(tmp_path_factory, monkeypatch):
    """A real MLflow store on disk. Returns a function that gives its client, and its runs by their names."""
    monkeypatch.chdir(folder := tmp_path_factory.mktemp("mlflow"))  # the store keeps its files there
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")

    def runs():
        from mlflow import MlflowClient

        found = (client := MlflowClient()).search_runs(
            [client.get_experiment_by_name("transnets").experiment_id]
        )
        assert len({run.info.run_name for run in found}) == len(found)
        return client, {run.info.run_name: run for run in found}

    return runs


@pytest.fixture
def refusal(monkeypatch, capsys):
    """Runs a command that must be refused before Ray starts, and returns its one line."""

    def refusal(*arguments):
        capsys.readouterr()
        with monkeypatch.context() as patch:
            for job in ("train", "prepare", "predict"):
                patch.setattr(f"transnets.jobs.{job}.start_ray", lambda: pytest.fail("it started Ray"))
            status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        *notices, line = err.splitlines()
        assert (status, out, line[:7]) == (2, "", "error: ")
        assert all(notice.startswith("Another job has held") for notice in notices), err
        return line

    return refusal


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real reviews in ../shared, which are not part of the repository")
    return folder


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """2,000 generated reviews."""
    from tests.toy import corpus_of, few_reviews

    return corpus_of(tmp_path_factory.mktemp("few"), few_reviews())


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A default run with a ranker and a catalogue, on generated rows with the last left out."""
    from pyarrow import csv

    from tests import toy

    folder = tmp_path_factory.mktemp("shop")
    csv.write_csv(toy.shop_catalogue(), folder / "catalogue.csv")
    source = toy.write_reviews(folder / "reviews.jsonl", toy.shop_reviews())
    data = toy.DataSettings(
        source=source, catalogue=str(folder / "catalogue.csv"), split="last", dimensions=8
    )
    changes = {
        "ranker.name": "default",
        "ranker.cutoffs": [5],
        "train.max_steps": 60,
        "train.batch_size": 100,
    }
    toy.train_here(folder / "run", toy.build_corpus(data, str(folder / "corpus")), changes)
    return folder / "run"
