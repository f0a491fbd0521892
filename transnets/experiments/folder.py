"""The folder of a comparison or a sweep. `KIND.json` marks it, and holds what it was started with."""

import json
from collections.abc import Mapping
from typing import Any

from transnets import storage
from transnets.config import Settings, flatten
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.runs.folder import MAY_CHANGE

FORMAT = 1


class ExperimentFolder:
    def __init__(self, kind: str, settings: Settings, own: Mapping[str, Any] | None = None) -> None:
        """`kind` is the command. `own` holds those of its settings that cannot change once it has begun."""
        assert settings.run.dir is not None
        self.url, self._kind, self._corpus = settings.run.dir, kind, settings.data.corpus
        self._marker = f"{self.url}/{kind}.json"
        # The data settings show in the corpus, which is compared by its content.
        shared = {
            k: v for k, v in flatten(settings).items() if k not in MAY_CHANGE and not k.startswith("data.")
        }
        self._settings = json.loads(json.dumps(shared | dict(own or {})))

    def check(self, corpus: Corpus | None = None) -> None:
        """Refuse a folder that holds the user's files, or work with other settings or on other data."""
        try:
            names = storage.names(self.url)
        except NotADirectoryError:
            raise UserError(f"--run.dir {self.url} is a file, or lies under one; give a folder") from None
        if f"{self._kind}.json" not in names:
            at_risk = [name for name in names if name[0] != "." or name == ".ray"]  # a sweep clears .ray
            if others := [
                name for name in at_risk if not f"{self._corpus}/".startswith(f"{self.url}/{name}/")
            ]:
                raise UserError(
                    f"--run.dir {self.url} holds files that `transnets {self._kind}` did not write, "
                    f"such as {others[0]!r}; give a new or empty folder"
                )
            return
        settings, digest = self._read()
        for name, value in self._settings.items():
            if settings.get(name, value) != value:
                raise UserError(
                    f"{self.url} began with --{name} {settings[name]}, not {value}; give a new --run.dir"
                )
        if corpus and digest != corpus.manifest.digest:
            raise UserError(f"{self.url} was started on other data than {corpus.url}; give a new --run.dir")

    def claim(self, corpus: Corpus | None = None) -> None:
        self.check(corpus)
        digest = corpus and corpus.manifest.digest
        storage.write_json(self._marker, {"format": FORMAT, "corpus": digest, "settings": self._settings})

    def _read(self) -> tuple[dict[str, Any], str | None]:
        try:
            record = storage.read_json(self._marker)
            if record["format"] > FORMAT:
                raise UserError(f"{self._marker} has format {record['format']}; upgrade transnets to read it")
            return dict(record["settings"]), record["corpus"]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{self._marker} was not written by `transnets {self._kind}`; give a new --run.dir"
            ) from error
