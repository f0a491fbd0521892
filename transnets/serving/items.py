"""The items that a model knows, with their titles and filters on the catalogue's columns."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.errors import UserError
from transnets.serving.ids import Ids

Where = Mapping[str, Any]  # a column to a value, to a list of values, or to {"min": ..., "max": ...}

FILTERS = 32  # whose masks are remembered
SEPARATOR = r"\s*[;|>]\s*"  # between the values of a cell that has several. See `_parted` for the comma.
LISTED_NUMBERS = r"\d,\d+,\d{1,2}\b|\d{4},\d{4}"  # no one number is written so
NUMBER = r"(?P<number>-?[.]?\d+(?:[ \x{a0}\x{202f}']\d{3}\b|[.,]\d+)*)"
# A whole value that is a number. One with a leading zero, or too long for a float, is a code.
AMOUNT = (
    r"^\s*\p{Sc}?\s*(?P<number>-?(?:0|[1-9]\d{0,14}|"
    r"[1-9]\d{0,2}(?:[ ,.'\x{a0}\x{202f}]\d{3})+)?(?:[.,]\d+)?)\s*\p{Sc}?\s*$"
)
BOUNDS = {"min": np.greater_equal, "max": np.less_equal}


class Items:
    def __init__(self, ids: Ids, catalogue: pa.Table | None) -> None:
        """`catalogue` has a row for each of the first so many `ids`."""
        self.ids, self.catalogue = ids, catalogue
        self._mask, self._columns = lru_cache(FILTERS)(self._filter), dict[str, _Column]()

    def including(self, names: pa.ChunkedArray) -> Items:
        return Items(self.ids.including(names), self.catalogue)

    def described(self, entries: pa.Table) -> Items:
        """With these rows of a catalogue, in place of any that their items had."""
        ids = self.ids.including(entries["item_id"])
        both = pa.concat_tables([entries, *filter(None, [self.catalogue])], promote_options="permissive")
        rows = both.take(pc.index_in(ids.names, both["item_id"].cast(pa.large_string())))
        return Items(ids, pa.table({name: rows[name].fill_null("") for name in rows.column_names}))

    def readable(self, entries: pa.Table) -> pa.Table:
        """With known items' cells blank in new columns, whose words would pass for rare and telling."""
        old, known = (
            self.ids.numbers(entries["item_id"]) >= 0,
            self.catalogue.column_names if self.catalogue else [],
        )
        columns = ((name, entries[name]) for name in entries.column_names)
        return pa.table(
            {name: cells if name in known else pc.if_else(old, "", cells) for name, cells in columns}
        )

    def columns(self, names: pa.Array, numbers: np.ndarray, prefix: str = "") -> dict[str, Any]:
        """`item_id`, and `title` if the catalogue has that."""
        columns = {f"{prefix}item_id": names}
        if self.catalogue is not None and "title" in self.catalogue.column_names:
            rows = pa.array(numbers, mask=(numbers < 0) | (numbers >= len(self.catalogue)))
            columns[f"{prefix}title"] = self.catalogue["title"].take(rows).fill_null("")
        return columns

    def passing(self, where: Where | None) -> np.ndarray | None:
        """A mask of the items that pass every filter."""
        if not isinstance(where, Mapping | None):
            raise UserError(f"where must be a mapping, as in {{'brand': 'Acme'}}, not {where!r}")
        return self._mask(json.dumps(where, sort_keys=True, default=_plain)) if where else None

    @cached_property
    def _entered(self) -> np.ndarray:
        """A mask of the items that have an entry. The others have a blank row, or none."""
        assert self.catalogue is not None
        mask = np.zeros(len(self.ids), bool)
        for column in self.catalogue.drop_columns("item_id").columns:
            mask[: len(column)] |= pc.not_equal(column, "").to_numpy()
        return mask

    def _filter(self, where: str) -> np.ndarray:
        if self.catalogue is None:
            raise UserError("where needs a catalogue: train with --data.catalogue, or give --catalogue")
        mask = self._entered.copy()
        for name, wanted in json.loads(where).items():
            if name not in self.catalogue.column_names:
                known = ", ".join(self.catalogue.column_names)
                raise UserError(f"where: the catalogue has no column {name!r}, only {known}")
            if name not in self._columns:
                self._columns[name] = _Column(self.catalogue[name].combine_chunks())
            mask[: len(self.catalogue)] &= self._columns[name].matches(wanted)
        return mask


def _plain(value: Any) -> Any:
    """NumPy's numbers, and collections that are no lists."""
    return (
        value.tolist()
        if hasattr(value, "tolist")
        else list(value)
        if isinstance(value, Iterable)
        else str(value)
    )


class _Column:
    """Its distinct cells are parsed once, for all filters."""

    def __init__(self, cells: pa.Array) -> None:
        distinct = cells.dictionary_encode()
        self._cells, self._places = distinct.dictionary, distinct.indices.to_numpy()

    def matches(self, wanted: Any) -> np.ndarray:
        if not isinstance(wanted, dict):
            return self._holds(wanted if isinstance(wanted, list) else [wanted])[self._places]
        if not wanted or not all(
            name in BOUNDS and isinstance(value, Real) for name, value in wanted.items()
        ):
            raise UserError(f"where: a range has the numbers min and max, or one of them; not {wanted!r}")
        within = [BOUNDS[name](self._first_numbers, value) for name, value in wanted.items()]
        return np.logical_and.reduce(within)[self._places]

    def _holds(self, wanted: list[Any]) -> np.ndarray:
        """Whether each cell, or a part of it, is one of the values. Numbers are compared as numbers."""
        values = _parted(pa.array([str(each).strip() for each in wanted], pa.string()))
        pattern = rf"(^\s*|{SEPARATOR})({'|'.join(map(re.escape, values.to_pylist()))})(\s*$|{SEPARATOR})"
        found = pc.match_substring_regex(self._parted, pattern, ignore_case=True).to_numpy(False) & bool(
            wanted
        )
        if np.isfinite(amounts := _numbers(values, AMOUNT)).any():
            cells, numbers = self._amounts
            found[cells[np.isin(numbers, amounts)]] = True
        return found

    @cached_property
    def _parted(self) -> pa.Array:
        return _parted(self._cells)

    @cached_property
    def _first_numbers(self) -> np.ndarray:
        return _numbers(self._cells, NUMBER)

    @cached_property
    def _amounts(self) -> tuple[np.ndarray, np.ndarray]:
        """Each part's cell, and its number."""
        parts = pc.split_pattern_regex(self._parted, SEPARATOR)
        return parts.value_parent_indices().to_numpy(), _numbers(parts.flatten(), AMOUNT)


def _parted(cells: pa.Array) -> pa.Array:
    """With a semicolon for each comma that is not inside a number."""
    parted = pc.replace_substring(cells, ",", "\x1f")
    for _ in range(2):  # matches cannot overlap, and 1,299,000 has two
        parted = pc.replace_substring_regex(parted, r"\b(\d+)\x1f(\d+)\b", r"\1,\2")
    parted = pc.replace_substring(parted, "\x1f", ";")
    listed = pc.match_substring_regex(parted, LISTED_NUMBERS)
    return pc.if_else(listed, pc.replace_substring(parted, ",", ";"), parted)


def _numbers(cells: pa.Array, pattern: str) -> np.ndarray:
    """NaN where the pattern finds none."""
    distinct = pc.extract_regex(cells, pattern).field("number").dictionary_encode()
    return np.array([*map(_number, distinct.dictionary.to_pylist())])[distinct.indices.to_numpy()]


def _number(text: str) -> float:
    """As prices are written: 1,299.50, 1.299,50, 1 299,50 or .99. In 1,299 the comma groups."""
    text = re.sub(r"[^-\d.,]", "", text)
    if re.fullmatch(r"-?[1-9]\d{0,2}((,\d{3})+|(\.\d{3}){2,})", text):
        return float(re.sub("[.,]", "", text))
    return float(re.sub(r"[.,](?=.*[.,])", "", text).replace(",", ".").rstrip("-") or "nan")


def parse_filters(filters: Sequence[str]) -> Where:
    """From the command line's `brand=Acme`, `price<=20` and `price>=5`. Values are alternatives."""
    where: dict[str, Any] = {}
    value: Any
    for text in filters:
        if found := re.fullmatch(r"([^=]+?)\s*([<>])=\s*(-?\d+\.?\d*)\s*", text):
            name, value = found[1], {"max" if found[2] == "<" else "min": float(found[3])}
        elif found := re.fullmatch(r"([^=]*[^=<>\s])\s*=(.*)", text):
            name, value = found[1], [found[2]]
        else:
            raise UserError(f"--where takes brand=Acme, price<=20 or price>=5, not {text!r}")
        if not isinstance(earlier := where.setdefault(name, value), type(value)):
            raise UserError(f"--where gives {name} both a value and a range")
        where[name] = earlier | value if isinstance(value, dict) else [*{*earlier, *value}]
    return where
