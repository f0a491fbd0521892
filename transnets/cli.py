"""The `transnets` command. Each subcommand imports what it needs, so that help and refusals come at once."""

import sys
from collections.abc import Callable, Sequence

from transnets.errors import UserError, explained


def prepare(arguments: Sequence[str]) -> str:
    """Turn review files into a corpus of tokenised shards."""
    from transnets.config import override, resolve
    from transnets.flags import parse_settings, settings_parser

    data = resolve(parse_settings(settings_parser("prepare", str(prepare.__doc__)), arguments)).data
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
    from transnets.flags import parse_settings, settings_parser

    settings = resolve(parse_settings(settings_parser("train", str(train.__doc__)), arguments))

    from transnets.evaluation.report import describe
    from transnets.jobs import train as job

    run, report = job.train(settings)
    return f"\n{describe(report)}\nThe run is in {run.url}"


def predict(arguments: Sequence[str]) -> str:
    """Predict ratings for a file of user_id, item_id pairs."""
    from transnets.flags import Parser

    parser = Parser(prog="transnets predict", description=predict.__doc__, allow_abbrev=False)
    parser.add_argument("run", help="A finished run's folder, local or s3://.")
    parser.add_argument("pairs", help="A file with the columns user_id and item_id.")
    parser.add_argument("--output", required=True, help="A new .csv or .parquet file.")
    parser.add_argument(
        "--view", choices=["all", "train"], default="all", help="The reviews that the model knows."
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace the output file if it exists.")
    flags = parser.parse_args(list(arguments))

    from transnets.inference.files import predict_file

    return predict_file(flags.run, flags.pairs, flags.output, flags.view, flags.overwrite)


COMMANDS: dict[str, Callable[[Sequence[str]], str]] = {"prepare": prepare, "train": train, "predict": predict}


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
