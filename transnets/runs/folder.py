"""A run's folder.

run.json          its format, its corpus and the baseline's shrinkage; marks the folder as a run
settings.yaml     every setting, as `--config` takes them
checkpoint_*/     the best and the latest checkpoint
tensorboard/      event files
status.json       the step and the validations so far
model/            all that prediction needs
report.json       written last; a run without it is unfinished
"""

from dataclasses import asdict
from typing import Any

import yaml

from transnets import storage
from transnets.config import Settings, flatten, from_tree
from transnets.corpus.store import Corpus
from transnets.errors import UserError

FORMAT = 1

# These say where and how fast a run goes, not what it learns. The corpus is compared by its content.
MAY_CHANGE = ("run.dir", "data.corpus", "train.workers", "train.device", "train.checkpoint_every")


class RunFolder:
    def __init__(self, url: str) -> None:
        self.url = storage.absolute(url)

    def check(self, settings: Settings) -> None:
        """Refuse a folder that holds the user's files, or a run with other settings."""
        try:
            names = storage.names(self.url)
        except NotADirectoryError:
            raise UserError(f"--run.dir {self.url} is a file, or lies under one; give a folder") from None
        if "run.json" not in names:
            corpus = settings.data.corpus
            at_risk = [name for name in names if name[0] != "." or name == ".ray"]  # training clears .ray
            if others := [name for name in at_risk if not f"{corpus}/".startswith(f"{self.url}/{name}/")]:
                raise UserError(
                    f"--run.dir {self.url} holds files that are no run, such as {others[0]!r}; "
                    "give a new or empty folder"
                )
        elif "settings.yaml" in names:
            self._compare(settings)
        else:
            self.record()  # the user may have a file of that name

    def _compare(self, settings: Settings) -> None:
        old, new = flatten(self.settings()), flatten(settings)
        for flat in (old, new):
            flat["data.source"] = storage.identity(flat["data.source"] or "")
        both_have_sources = old["data.source"] and new["data.source"]
        for name in [name for name in new if name not in MAY_CHANGE]:
            if old[name] != new[name] and (both_have_sources or not name.startswith("data.")):
                raise UserError(
                    f"{self.url} holds a run with --{name} {old[name]}, not {new[name]}; give a new --run.dir"
                )

    def check_corpus(self, corpus: Corpus) -> None:
        if self.started() and (old := self.record()["corpus"])["digest"] != corpus.manifest.digest:
            raise UserError(
                f"{self.url} holds a run on other data: the corpus {old['url']} of {old['kept']:,} reviews, "
                f"not the present {corpus.url} of {corpus.manifest.kept:,}; give a new --run.dir"
            )

    def started(self) -> bool:
        return storage.exists(f"{self.url}/settings.yaml")

    def start(self, settings: Settings, corpus: Corpus, shrinkage: tuple[float, float]) -> None:
        identity = {"url": corpus.url, "digest": corpus.manifest.digest, "kept": corpus.manifest.kept}
        record = {"format": FORMAT, "corpus": identity, "shrinkage": list(shrinkage)}
        storage.write_json(f"{self.url}/run.json", record)
        write_settings(f"{self.url}/settings.yaml", settings)

    def record(self) -> dict[str, Any]:
        try:
            record = storage.read_json(f"{self.url}/run.json")
            if record["format"] > FORMAT:
                raise UserError(
                    f"the run {self.url} has format {record['format']}; upgrade transnets to read it"
                )
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.url}/run.json is not the record of a run") from error
        return record

    def settings(self) -> Settings:
        self.record()
        return from_tree(yaml.safe_load(storage.read_bytes(f"{self.url}/settings.yaml")))

    def report(self) -> dict[str, Any] | None:
        url = f"{self.url}/report.json"
        return storage.read_json(url) if storage.exists(url) else None


def write_settings(url: str, settings: Settings) -> None:
    command = f"# transnets train --config {url.rsplit('/', 1)[-1]} --run.dir NEW_FOLDER\n"
    storage.write_bytes(url, (command + yaml.safe_dump(asdict(settings), sort_keys=False)).encode())
