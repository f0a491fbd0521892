from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pytest

from transnets.reading.reviews import REVIEW_SCHEMA, check_source, read_reviews
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import list_files


@dataclass
class Result:
    table: pa.Table
    rows: int
    dropped: dict
    scale: tuple | None

    def __getitem__(self, column):
        return self.table[column].to_pylist()


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    """Save text or bytes under a name, in a new folder, and return the path."""

    def write(name, content):
        path = tmp_path_factory.mktemp("reading") / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.fixture(scope="session")
def read():
    """Read a source as a job does, and check that its rows and bytes add up."""

    def read(source, **flags):
        settings = SourceSettings(source=str(source), **flags)
        files = list_files(settings.source)
        scale = check_source(files, settings)
        batches = [batch for file in files for batch in read_reviews(file, settings)]
        for batch in batches:
            assert batch.table.schema == REVIEW_SCHEMA
            assert batch.rows == batch.table.num_rows + sum(batch.dropped.values())
        assert sum(batch.progress for batch in batches) == sum(file.size for file in files)
        return Result(
            pa.concat_tables(batch.table for batch in batches),
            sum(batch.rows for batch in batches),
            dict(sum((Counter(batch.dropped) for batch in batches), Counter())),
            scale,
        )

    return read
