"""The `transnets` command. Each subcommand imports what it needs, so that help and refusals come at once."""

import sys
from collections.abc import Callable, Sequence

from transnets.errors import UserError, explained


def prepare(arguments: Sequence[str]) -> str:
    """Turn review files into a corpus of tokenised shards."""
    from transnets.config import override, resolve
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

    from transnets import storage
    from transnets.corpus.summary import describe
    from transnets.jobs import prepare as job
    from transnets.jobs.session import lasting

    data = override(data, {"corpus": data.corpus and lasting(data.corpus)})
    corpus = job.prepare(data, f"{lasting(storage.root())}/corpora")
    return f"{describe(corpus.manifest)}\nThe corpus is in {corpus.url}"


def train(arguments: Sequence[str]) -> str:
    """Train a model and report its test error. With no data given, it trains on generated reviews."""
    from transnets.config import resolve
    from transnets.flags import parse, settings_parser

    settings = resolve(parse(settings_parser("train", str(train.__doc__)), arguments)[0])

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
    """Search for the settings with the lowest validation error, and test the winner."""
    from transnets.experiments.space import TuneSettings, checked
    from transnets.flags import parse, settings_parser

    parser = settings_parser("tune", str(tune.__doc__), TuneSettings)
    settings, extra, given = parse(parser, arguments)
    search = checked(TuneSettings(**extra), settings, given)

    from transnets.experiments.winner import describe
    from transnets.jobs import tune as job

    return "\n".join(f"\n{describe(url, result)}" for url, result in job.tune(settings, search).items())


def predict(arguments: Sequence[str]) -> str:
    """Predict ratings for a file of user_id, item_id pairs."""
    from transnets.config import flatten, override
    from transnets.flags import Parser
    from transnets.reading.settings import REVIEWS_ONLY, SourceSettings

    parser = Parser(prog="transnets predict", description=predict.__doc__)
    parser.add_argument("run", help="A finished run's folder, local or s3://.")
    parser.add_argument("pairs", help="A file with the columns user_id and item_id.")
    parser.add_argument("--output", required=True, help="A new .csv or .parquet file.")
    parser.add_argument(
        "--view", choices=["all", "train"], default="all", help="The reviews that the model knows."
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace the output file if it exists.")
    parser.add_class_arguments(SourceSettings, "data", skip={*REVIEWS_ONLY})
    flags = parser.parse_args(list(arguments))
    reading = override(SourceSettings(), flatten(flags.data.as_dict()))

    from transnets.inference.files import predict_file

    return predict_file(flags.run, flags.pairs, flags.output, flags.view, flags.overwrite, reading)


COMMANDS: dict[str, Callable[[Sequence[str]], str]] = {
    "prepare": prepare,
    "train": train,
    "compare": compare,
    "tune": tune,
    "predict": predict,
}


def usage() -> str:
    commands = (f"  {name:10}{command.__doc__}" for name, command in COMMANDS.items())
    return "\n".join(["usage: transnets COMMAND [--help] ...", "", *commands])


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        print(usage())
        return 0
    try:
        if name not in COMMANDS:
            raise UserError(f"there is no command {name!r}; the commands are {', '.join(COMMANDS)}")
        with explained():
            print(COMMANDS[name](rest))
    except UserError as error:
        print("error:", *str(error).splitlines(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(
            "Interrupted. With the same --run.dir, a run goes on from its last checkpoint.", file=sys.stderr
        )
        return 130
    return 0
