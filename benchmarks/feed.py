"""The rows a second that Ray Data hands one worker which does nothing else.

benchmarks/offline python -m benchmarks.feed CORPUS
"""

import argparse
import time

from transnets.config import Settings
from transnets.corpus.store import Corpus
from transnets.jobs.session import start_ray
from transnets.training.order import training_order

SECONDS = 8.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    order = training_order(Settings(), Corpus(parser.parse_args().corpus))
    start_ray()
    from transnets.jobs.stream import stream

    for readers in (1, 4):
        tables = stream(order, 0, 10**7, slice(0, order.batch_size), readers)
        for _ in range(8):  # until Ray's processes have started
            next(tables)
        began, rows = time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < SECONDS:
            rows += len(next(tables))
        tables.close()
        print(f"{readers} at a time: {rows / seconds:,.0f} rows a second")


if __name__ == "__main__":
    main()
