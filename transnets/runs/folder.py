"""A run's folder.

run.json          its format, its corpus and every setting; marks the folder as a run
settings.yaml     the settings, as `--config` takes them
terms/            the closed-form terms, while the network trains
vectors/          the word vectors of the paper's recipe
checkpoint_*/     the best and the latest checkpoint
tensorboard/      event files
ranker/           the same two for the ranker
corpus/           an update's own
model/            all that prediction needs
checksums.json    of the report and the test predictions
report.json       written last; a run without it is unfinished
"""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

import yaml

from transnets import storage
from transnets.config import BESIDE, Settings, added_since, flatten, from_record, reopen, to_record
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.progress import say
from transnets.stored import Damaged, Reader, parsing

FORMAT = MODEL_FORMAT = 2

# These say where and how fast a run goes, not what it learns. The corpus is compared by its content.
INTERVALS = ("train.validate_every", "train.checkpoint_every")
MAY_CHANGE = ("run.dir", "run.track", "data.corpus", "train.workers", "train.device", *INTERVALS)
LIMITS = ("train.max_epochs", "train.max_steps")  # a run goes on if one is raised
FILES = tuple(f"data.{name}" for name in BESIDE)


def is_marked(url: str, marker: str, corpus: str | None) -> bool:
    """Whether work of ours has begun in the folder `url`. If not, it must hold nothing but our `corpus`."""
    if url == corpus:
        raise UserError(f"--run.dir and --data.corpus are both {url}; give each a folder of its own")
    try:
        names = storage.names(url)
    except NotADirectoryError:
        raise UserError(f"--run.dir {url} is a file, or lies under one; give a folder") from None
    at_risk = [name for name in names if name[0] != "." or name == ".ray"]  # a job clears .ray
    others = [name for name in at_risk if not f"{corpus}/".startswith(f"{url}/{name}/")]
    if others and marker not in names:
        raise UserError(
            f"--run.dir {url} holds files that this command did not write, such as {others[0]!r}; "
            "give a new or empty folder"
        )
    return marker in names


def corpus_digest(url: str) -> str | None:
    """That of the corpus on which the run, comparison or sweep in this folder has begun."""
    for marker in {"run.json", "compare.json", "tune.json"} & {*storage.names(url)}:
        corpus = storage.read_json(f"{url}/{marker}")["corpus"]
        return corpus["digest"] if marker == "run.json" else corpus
    return None


class RunFolder:
    def __init__(self, url: str) -> None:
        self.url = storage.absolute(url)

    def check(self, settings: Settings, corpus: Corpus | None = None) -> None:
        """Refuse a folder that holds the user's files, or a run with other settings or on other data."""
        if not is_marked(self.url, "run.json", settings.data.corpus):
            return
        record, began_with = self._read()
        self._compare(flatten(began_with), flatten(settings), added_since(record["settings"]))
        if corpus and (old := record["corpus"])["digest"] != corpus.manifest.digest:
            raise UserError(
                f"{self.url} holds a run on other data: the corpus {old['url']} of {old['kept']:,} reviews, "
                f"not the present {corpus.url} of {corpus.manifest.kept:,}; give a new --run.dir"
            )

    def _compare(self, old: dict[str, Any], new: dict[str, Any], later: set[str]) -> None:
        for flat in (old, new):
            flat["data.source"] = storage.identity(flat["data.source"] or "")
        both_have_sources = old["data.source"] and new["data.source"]
        for name in [
            name for name in new if name not in (*MAY_CHANGE, *FILES, *later, *self._raised(old, new))
        ]:
            if old[name] != new[name] and (both_have_sources or not name.startswith("data.")):
                raise UserError(
                    f"{self.url} holds a run with --{name} {old[name]}, not {new[name]}; give a new --run.dir"
                )

    def _raised(self, old: dict[str, Any], new: dict[str, Any]) -> list[str]:
        """The limits that are higher now. A run that had none on its steps may be given more than it made."""
        if new["train.max_steps"] and not old["train.max_steps"] and (report := self.report()):
            old = old | {"train.max_steps": report["steps"]}
        return [name for name in LIMITS if old[name] and new[name] and new[name] > old[name]]

    def extends(self, settings: Settings) -> bool:
        """Whether these settings ask for more training than the run was given."""
        return self.started() and bool(self._raised(flatten(self.settings()), flatten(settings)))

    def amend(self, settings: Settings) -> None:
        """Store the raised limits and the intervals of `settings`. A run with raised limits is unfinished."""
        record, old, new = self.record(), flatten(self.settings()), flatten(settings)
        raised = self._raised(old, new)
        if changes := {name: new[name] for name in (*INTERVALS, *raised) if new[name] != old[name]}:
            record["settings"]["train"] |= {name.removeprefix("train."): new[name] for name in changes}
            if raised:
                storage.remove(f"{self.url}/report.json")
            storage.write_json(f"{self.url}/run.json", record)
            write_settings(f"{self.url}/settings.yaml", self.settings())

    def parent(self, corpus: Corpus) -> RunFolder | None:
        """The run that this one updates, from whose weights it starts. A finished one can do without."""
        if (source := corpus.parent) is None or corpus.url != f"{self.url}/corpus":
            return None
        with suppress(UserError):
            if (parent := RunFolder(source["url"])).model()[0].version == source["stamp"]:
                return parent
        if not storage.exists(f"{self.url}/model/checksums.json"):
            raise UserError(f"{source['url']} no longer holds the model that {self.url} began to update")
        return None

    def started(self) -> bool:
        return storage.exists(f"{self.url}/run.json")

    def model(self) -> tuple[Reader, dict[str, Any]]:
        """The files of `model/`, and its record in the newest format."""
        files = Reader.of(f"{self.require_model().url}/model", "model.json", "the model", MODEL_FORMAT)
        try:
            record = files.json("model.json")
            if "format" not in record:  # format 1 kept the rest beside the folder
                run = RunFolder(files.url.rpartition("/")[0]).record()
                weights = {"network": record["network_trust"], "word_layer": record["words_trust"]}
                record["weights"] = {name: (each["weight"], each["centre"]) for name, each in weights.items()}
                record |= {"settings": run["settings"], "shrinkage": run["shrinkage"]}
        except (KeyError, TypeError) as error:
            raise Damaged(f"{files.url}/model.json is not the record of a model") from error
        return files, record

    def require_model(self) -> RunFolder:
        """This run or, in a sweep's or a comparison's folder, the one that did best on validation data."""
        if storage.exists(f"{self.url}/model/model.json"):
            return self
        if self.started():
            raise UserError(
                f"the run {self.url} is unfinished; give its train or update command again to finish it"
            )
        for command, name in {"tune": "result.json", "compare": "comparison.json"}.items():
            if storage.exists(f"{self.url}/{command}.json"):
                return RunFolder(f"{self.url}/{self._winner(command, f'{self.url}/{name}')}").require_model()
        raise UserError(f"there is no run at {self.url}")

    def _winner(self, command: str, url: str) -> str:
        """Its path within this folder, which may have been moved."""
        if storage.exists(f"{self.url}/winners.json"):
            raise UserError(f"{self.url} holds a sweep for each data set; give the folder of one of them")
        if not storage.exists(url):
            raise UserError(f"{self.url} is unfinished; give its {command} command again to finish it")
        try:
            result = storage.read_json(url)
            if command == "tune":
                return f"trials/{result['best']['trial']:03d}"
            if best := result["best"]:
                return min(result["models"][best]["runs"], key=lambda run: run["validation_mse"])["run"]
            if default := (result["ranking"] or {}).get("models", {}).get("default"):
                return max(default["runs"], key=lambda run: run["validation_ndcg"])["run"]
            raise UserError(f"{self.url} compares only baselines of ranking, so it has no model to use")
        except (ValueError, KeyError, TypeError) as error:
            raise Damaged(f"{url} is damaged; remove it, and give the {command} command again") from error

    def start(self, settings: Settings, corpus: Corpus) -> None:
        identity = {"url": corpus.url, "digest": corpus.manifest.digest, "kept": corpus.manifest.kept}
        record = {"format": FORMAT, "corpus": identity, "settings": to_record(settings)}
        storage.write_json(f"{self.url}/run.json", record)
        write_settings(f"{self.url}/settings.yaml", settings)

    def record(self) -> dict[str, Any]:
        return self._read()[0]

    def settings(self) -> Settings:
        return self._read()[1]

    def _read(self) -> tuple[dict[str, Any], Settings]:
        try:
            record = storage.read_json(f"{self.url}/run.json")
            if record["format"] > FORMAT:
                raise UserError(
                    f"the run {self.url} has format {record['format']}; upgrade transnets to read it"
                )
            return record, from_record(record["settings"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.url}/run.json is not the record of a run") from error

    def results(self) -> Reader:
        """The report and the test predictions."""
        return Reader.of(self.url, "report.json", "the run", FORMAT)

    def report(self) -> dict[str, Any] | None:
        """None if the run is unfinished, or if what it left is damaged and has to be made again."""
        if not storage.exists(f"{self.url}/report.json"):
            return None
        try:
            (results := self.results()).verify()
            with parsing(f"{self.url}/model/model.json"):
                Reader.of(f"{self.url}/model", "model.json", "the model", MODEL_FORMAT).verify()
            return results.json("report.json")
        except Damaged as error:
            say(f"{error}; it will be made again")
            return None


def write_settings(url: str, settings: Settings) -> None:
    """The recipe's own values are left open, or a `--recipe` given after this file would change nothing."""
    header = f"# transnets train --config {url.rsplit('/', 1)[-1]} --run.dir NEW_FOLDER\n"
    storage.write_bytes(url, (header + yaml.safe_dump(asdict(reopen(settings)), sort_keys=False)).encode())
