"""The folder of a comparison or a sweep. `KIND.json` marks it, and holds what it was started with."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from transnets import storage
from transnets.config import Settings, flatten
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.runs.folder import MAY_CHANGE, is_marked

FORMAT = 1


class ExperimentFolder:
    def __init__(
        self,
        kind: str,
        settings: Settings,
        own: Mapping[str, Any] | None = None,
        may_change: Collection[str] = (),
    ) -> None:
        """`kind` is the command. `own` holds those of its settings that cannot change once it has begun.

        `may_change` names the shared settings that can, beyond those that any run may change.
        """
        assert settings.run.dir is not None
        self.url, self._kind, self._corpus = settings.run.dir, kind, settings.data.corpus
        self._marker = f"{self.url}/{kind}.json"
        # The data settings show in the corpus, which is compared by its content.
        free = (*MAY_CHANGE, *may_change)
        shared = {k: v for k, v in flatten(settings).items() if k not in free and not k.startswith("data.")}
        self._settings = json.loads(json.dumps(shared | dict(own or {})))

    def check(self, corpus: Corpus | None = None) -> None:
        """Refuse a folder that holds the user's files, or work with other settings or on other data."""
        if not is_marked(self.url, f"{self._kind}.json", self._corpus):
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
