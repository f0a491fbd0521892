"""A command's questions to a model: read a batch at a time, answered, and written or printed."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from transnets.config import Settings, override
from transnets.errors import UserError, printable
from transnets.evaluation.report import unserved
from transnets.progress import Progress, say
from transnets.reading.layouts import PAIR
from transnets.reading.questions import read_questions
from transnets.reading.settings import LaterSettings
from transnets.reading.sources import list_files
from transnets.reading.tables import column_of
from transnets.reading.values import as_text
from transnets.runs.folder import RunFolder
from transnets.serving.output import as_columns, as_explanations, check_output, write_tables

if TYPE_CHECKING:
    from transnets.predictor.predictor import View
    from transnets.serving.recommender import Recommender

type Tables = Iterable[pa.Table]
type Answer = Callable[[Recommender, pa.Table], pa.Table]

ANSWER_ROWS = 8192  # of recommendations or explanations, held at once


@dataclass(frozen=True)
class BatchQuery:
    """Each question returns a line that says what was written to `output`, or else prints its answer."""

    run: str
    view: "View"
    reviews: str | None
    settings: dict[str, Any]  # for reading files, by their dotted names below `data`
    output: str | None
    overwrite: bool
    allow_model: str | None = None
    inputs: Sequence[str] = ()  # every other source that the command reads
    catalogue: str | None = None

    @cached_property
    def _settings(self) -> Settings:
        return RunFolder(self.run).require_model().settings()

    @cached_property
    def reading(self) -> LaterSettings:
        return override(LaterSettings(trained_on=self._settings.data.columns), self.settings)

    def files(self) -> list[str]:
        """All that the command reads, with the model's folder first."""
        return [
            f"{RunFolder(self.run).require_model().url}/model",
            *(file.url for source in self.inputs for file in list_files(source)),
        ]

    def model(self) -> "Recommender":
        from transnets.serving.recommender import Recommender  # torch is slow to import

        model = Recommender.open(self.run, self.view, self.allow_model)
        if self.catalogue is not None:
            with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
                model = model.with_catalogue(self.catalogue, self.settings)
            for warning in caught:
                say(f"warning: {warning.message}")
        if self.reviews is None:
            return model
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            model = model.with_reviews(self.reviews, self.settings)
        notes = "".join(f"; {warning.message}" for warning in caught)
        unrated = model.added["rating"].null_count
        say(f"New reviews: {len(model.added):,} taken, {unrated:,} of them unrated{notes}")
        return model

    def pairs(self, source: str | None, users: Sequence[str], items: Sequence[str]) -> Tables:
        """Those of a file, or else every one of `users` with every one of `items`."""
        if source is not None:
            return read_questions(list_files(source), self.reading, PAIR)
        return [_typed(user_id=[user for user in users for _ in items], item_id=[*items] * len(users))]

    def distinct(self, role: str, source: str) -> pa.Array:
        """The users or the items of a file, each once."""
        ids = pc.unique(pa.concat_tables(read_questions(list_files(source), self.reading, [role]))[0])
        return ids.filter(pc.not_equal(ids, ""))

    def predict(self, pairs: Tables) -> str | None:
        return self._answer(pairs, lambda model, part: model.predict(part), "pairs", "predictions")

    def lists(self, call: str, column: str, asked: Sequence[str], options: dict[str, Any]) -> str | None:
        """`call` is recommend, similar or search, and `column` names what it is asked about."""

        def answer(model: "Recommender", part: pa.Table) -> pa.Table:
            return getattr(model, call)(part[column], **options)

        if options.get("history") and len(asked) > 1:
            raise UserError("--history goes with one --user, or with none")
        questions = _slices([_typed(**{column: asked})], options["k"])
        if call == "recommend" and not options["by"] and (note := unserved(self._settings.ranker.name)):
            say(f"warning: {note}")
            options = options | {"by": "rating"}
        return self._answer(questions, answer, "lists", "recommendations")

    def explain(self, pairs: Tables, k: int) -> str | None:
        def answer(model: "Recommender", part: pa.Table) -> pa.Table:
            return model.explain(part, k=k)

        return self._answer(_slices(pairs, k), answer, "pairs", "explanations", as_explanations)

    def explain_test(self, count: int, k: int) -> str | None:
        """The paper's Table 3: each test review beside the training reviews that are most like it."""
        model = replace(self, view="train").model()

        def answer(model: "Recommender", part: pa.Table) -> pa.Table:
            shown = model.explain(part, k=k).to_pandas()
            real = part.rename_columns({"rating": "real_rating", "text": "real_text"}).to_pandas()
            return pa.Table.from_pandas(shown.merge(real), preserve_index=False).replace_schema_metadata()

        pairs = _slices([model.test_reviews(count)], k)
        return self._answer(pairs, answer, "pairs", "explanations", as_explanations, model)

    def estimate(self, source: str | None, texts: Sequence[str]) -> str | None:
        def answer(model: "Recommender", part: pa.Table) -> pa.Table:
            estimates = pa.array(model.estimate(part), from_pandas=True)
            return part.add_column(part.num_columns - 1, "estimate", estimates)

        if source is None:
            return self._answer([_typed(text=texts)], answer, "texts", "estimates")
        return self._answer(
            read_questions(list_files(source), self.reading, ["text"]), answer, "texts", "estimates"
        )

    def _answer(
        self,
        questions: Tables,
        answer: Answer,
        unit: str,
        noun: str,
        layout: Callable[[Tables], Iterator[str]] = as_columns,
        model: "Recommender | None" = None,
    ) -> str | None:
        if self.output is not None:
            check_output(self.output, self.overwrite, sources := self.files())
        parts = iter(questions)
        parts = chain([next(parts)], parts)  # a file in the wrong layout is refused before the model loads
        loaded = model or self.model()
        if self.output is None:
            for line in layout(answer(loaded, part) for part in parts):
                print(line)
            return None

        def answers() -> Iterator[pa.Table]:
            with Progress("answering", None, unit) as progress:
                for part in parts:
                    yield answer(loaded, part)
                    progress.advance(len(part))

        return written(*write_tables(answers(), self.output, sources), noun, self.output)


def written(rows: int, cold: int, noun: str, url: str) -> str:
    unknown = f", {cold:,} with an unknown user or item," if cold else ""
    return f"Wrote {rows:,} {noun if rows != 1 else noun.removesuffix('s')}{unknown} to {printable(url)}"


def _typed(**columns: Sequence[str]) -> pa.Table:
    return pa.table({name: as_text(column_of(values, name)) for name, values in columns.items()})


def _slices(tables: Tables, k: int) -> Iterator[pa.Table]:
    """Batches whose answers, at `k` rows for each, stay small."""
    if k < 1:
        raise UserError(f"--k must be at least 1, not {k}")
    rows = max(ANSWER_ROWS // k, 1)
    return (table[start : start + rows] for table in tables for start in range(0, len(table) or 1, rows))
