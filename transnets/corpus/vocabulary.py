"""The commonest words of the training split."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from transnets.corpus.spills import KeyRange

COUNTS = pa.schema({"word": pa.large_string(), "count": pa.int64()})


def commonest(counts: Iterable[pa.Table], size: int) -> pa.Table:
    """The sums of tables of COUNTS, for at most `size` words."""
    table = pa.concat_tables([COUNTS.empty_table(), *(each.select(COUNTS.names) for each in counts)])
    sums = table.group_by("word", use_threads=False).aggregate([("count", "sum")])
    order = sums.sort_by([("count_sum", "descending"), ("word", "ascending")])
    return pa.table([order["word"], order["count_sum"]], schema=COUNTS)[:size].combine_chunks()


def commonest_in(size: int, words: KeyRange) -> Iterator[pa.Table]:
    """One task's candidates. Its range of hashes holds every count of its words."""
    top = commonest([words.read()], size)
    yield top.take(pa.arange(0, len(top)))  # a slice would be sent with all that it was cut from
