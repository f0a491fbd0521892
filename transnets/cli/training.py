"""The commands that make corpora and runs."""

import sys
from collections.abc import Sequence

from transnets.errors import UserError


def prepare(arguments: Sequence[str]) -> str:
    """Turn review files into a corpus of tokenised shards."""
    from transnets.config import resolve
    from transnets.flags import parse, settings_parser

    settings = resolve(parse(settings_parser("prepare", str(prepare.__doc__)), arguments)[0])
    if settings.seed:
        print(
            "--seed is for training, and leaves the corpus alone; --data.seed seeds the split",
            file=sys.stderr,
        )
    data = settings.data
    if data.source is None:
        raise UserError("prepare needs --data.source")

    from transnets.corpus.summary import describe
    from transnets.jobs import prepare as job
    from transnets.jobs.paths import for_preparing

    corpus = job.prepare(*for_preparing(data))
    return f"{describe(corpus.manifest)}\nThe corpus is in {corpus.url}"


def train(arguments: Sequence[str]) -> str:
    """Train a model and report its test error. With no data given, it trains on generated reviews."""
    from transnets.config import resolve
    from transnets.flags import parse, settings_parser

    resolve(settings := parse(settings_parser("train", str(train.__doc__)), arguments)[0])

    from transnets.evaluation.report import describe
    from transnets.jobs import train as job

    run, report = job.train(settings)
    return f"\n{describe(report)}\nThe run is in {run.url}"


def compare(arguments: Sequence[str]) -> str:
    """Train the paper's models and the baselines on one corpus, and write the table."""
    from transnets.experiments.lineup import CompareSettings, lineup
    from transnets.flags import parse, settings_parser

    parser = settings_parser("compare", str(compare.__doc__), CompareSettings)
    settings, extra, _ = parse(parser, arguments)
    lineup(settings, choice := CompareSettings(**extra))

    from transnets.experiments.tables import describe
    from transnets.jobs import compare as job

    url, comparison = job.compare(settings, choice)
    return f"\n{describe(comparison)}\nThe tables are in {url}"


def tune(arguments: Sequence[str]) -> str:
    """Search for the settings that do best on validation data, and test the winner."""
    from transnets.experiments.space import TuneSettings, checked
    from transnets.flags import parse, settings_parser

    parser = settings_parser("tune", str(tune.__doc__), TuneSettings)
    settings, extra, given = parse(parser, arguments)
    checked(search := TuneSettings(**extra), settings, given)

    from transnets.experiments.winner import describe
    from transnets.jobs import tune as job

    return "\n".join(
        f"\n{describe(url, result)}" for url, result in job.tune(settings, search, given).items()
    )
