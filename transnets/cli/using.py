"""The commands that use a finished run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from transnets.errors import UserError

if TYPE_CHECKING:
    from transnets.flags import Parser
    from transnets.serving.queries import BatchQuery

INPUTS = ("pairs", "texts", "users", "items", "candidates", "reviews", "catalogue")
PAIRS_HELP = "A file, a folder or a glob, with the columns user_id and item_id."


def predict(arguments: Sequence[str]) -> str | None:
    """Predict ratings for a file of pairs, or for one pair."""
    parser = _parser("predict", predict.__doc__)
    _add_pairs(parser)
    query, flags = _parse(parser, arguments)
    _require_one(flags, "pairs", "user item")
    return query.predict(query.pairs(flags.pairs, flags.user, flags.item))


def recommend(arguments: Sequence[str]) -> str | None:
    """List the best items for users, or for a visitor who has just seen some items."""
    parser = _list_parser("recommend", recommend.__doc__)
    parser.add_argument("--user", action="append", help="A user's id. Repeat it for more.")
    parser.add_argument("--users", help="A file with the column user_id.")
    parser.add_argument("--history", action="append", help="An item just seen. Repeat it, oldest first.")
    parser.add_argument("--item", action="append", help="A candidate's id. Repeat it for more.")
    parser.add_argument(
        "--by", choices=["choice", "rating"], help="What users will choose next, or rate highest."
    )
    parser.add_argument("--repeats", action="store_true", help="Allow items that the user has had.")
    parser.add_argument(
        "--why", action="store_true", help="Name what led to each item, and a helpful review."
    )
    query, flags = _parse(parser, arguments)
    _require_one(flags, "user", "users", "history", "user history")
    if flags.item and flags.candidates is not None:
        raise UserError("give --item or --candidates, not both")
    options = _limits(query, flags, flags.item) | {
        name: flags[name] for name in ("history", "by", "repeats", "why")
    }
    users = flags.user or ([""] if flags.users is None else query.distinct("user", flags.users))
    return query.lists("recommend", "user_id", users, options)


def similar(arguments: Sequence[str]) -> str | None:
    """List the items that are most like an item."""
    parser = _list_parser("similar", similar.__doc__)
    parser.add_argument("--item", action="append", help="An item's id. Repeat it for more.")
    parser.add_argument("--items", help="A file with the column item_id.")
    query, flags = _parse(parser, arguments)
    _require_one(flags, "item", "items")
    return query.lists(
        "similar", "item_id", flags.item or query.distinct("item", flags["items"]), _limits(query, flags)
    )


def search(arguments: Sequence[str]) -> str | None:
    """List the items that best match a typed wish."""
    parser = _list_parser("search", search.__doc__)
    parser.add_argument("--text", action="append", required=True, help="A wish. Repeat it for more.")
    query, flags = _parse(parser, arguments)
    return query.lists("search", "text", flags.text, _limits(query, flags))


def explain(arguments: Sequence[str]) -> str | None:
    """Show the reviews of an item that are most like the one a user would write."""
    parser = _parser("explain", explain.__doc__)
    _add_pairs(parser)
    parser.add_argument("--test", type=int, help="Explain so many test reviews, as in the paper's Table 3.")
    parser.add_argument("-k", "--k", type=int, default=3, help="Reviews for each pair.")
    query, flags = _parse(parser, arguments)
    _require_one(flags, "pairs", "user item", "test")
    if flags.test is None:
        return query.explain(query.pairs(flags.pairs, flags.user, flags.item), flags.k)
    if flags.view == "all" or flags.reviews is not None:
        raise UserError("--test uses the training split alone, so it takes neither --view all nor --reviews")
    return query.explain_test(flags.test, flags.k)


def estimate(arguments: Sequence[str]) -> str | None:
    """Estimate the rating that a review's words suggest."""
    parser = _parser("estimate", estimate.__doc__, histories=False)
    parser.add_argument("texts", nargs="?", help="A file, a folder or a glob, with the column text.")
    parser.add_argument("--text", action="append", help="A review. Repeat it for more.")
    query, flags = _parse(parser, arguments)
    _require_one(flags, "texts", "text")
    return query.estimate(flags.texts, flags.text)


def evaluate(arguments: Sequence[str]) -> str:
    """Measure a run's rankings and explanations on held-out reviews, beside baselines."""
    from transnets.flags import Parser

    parser = Parser(prog="transnets evaluate", description=evaluate.__doc__)
    add_run(parser)
    parser.add_argument(
        "--count",
        type=int,
        help="The most rows to judge by. By default, all for the ranker, and 2,000 for the rest.",
    )
    parser.add_argument(
        "-k", "--k", type=int, nargs="+", help="The lengths of list to measure, as in -k 5 20."
    )
    parser.add_argument(
        "--split", choices=["test", "validation"], default="test", help="The reviews to judge by."
    )
    parser.add_argument("--json", action="store_true", help="Print JSON.")
    flags = parser.parse_args(list(arguments))

    import json

    from transnets.corpus.reviews import Split
    from transnets.evaluation import quality
    from transnets.evaluation.report import describe_quality

    figures = quality.evaluate(
        flags.run, flags.count, Split[flags.split.upper()], flags.allow_model, flags.k or ()
    )
    return json.dumps(figures, indent=2) if flags.json else describe_quality(figures)


def score(arguments: Sequence[str]) -> str:
    """Predict on Ray, from any number of pairs to a folder of Parquet files."""
    parser = _parser("score", score.__doc__, folder=True)
    parser.add_argument("pairs", help=PAIRS_HELP)
    query, flags = _parse(parser, arguments)

    from transnets.jobs import predict as job

    return job.predict(query, flags.pairs)


def _parser(command: str, description: str | None, histories: bool = True, folder: bool = False) -> "Parser":
    from transnets.flags import Parser
    from transnets.reading.settings import SourceSettings

    parser = Parser(prog=f"transnets {command}", usage="%(prog)s RUN [options]", description=description)
    add_run(parser)
    if folder:
        parser.add_argument("--output", required=True, help="A new folder, local or a URL.")
    else:
        parser.add_argument(
            "--output", help="A new .csv or .parquet file. By default, the answer is printed."
        )
    parser.add_argument("--overwrite", action="store_true", help="Replace an earlier output.")
    unused: set[str | int] = {"source", "scale"}
    if histories:
        parser.add_argument("--view", choices=["all", "train"], help="The reviews known. By default, all.")
        parser.add_argument("--reviews", help="A file of new reviews to take into account.")
    else:
        unused |= {"anonymous", "date_format", "skip_bad_lines"}
    parser.add_class_arguments(SourceSettings, "data", skip=unused)
    return parser


def _list_parser(command: str, description: str | None) -> "Parser":
    parser = _parser(command, description)
    parser.add_argument("-k", "--k", type=int, default=10, help="Items in each list.")
    parser.add_argument("--candidates", help="A file with the column item_id. By default, all items.")
    parser.add_argument("--exclude", action="append", help="An item to leave out. Repeat it for more.")
    parser.add_argument(
        "--where", action="append", help="A filter on the catalogue: brand=Acme, or price<=20."
    )
    parser.add_argument("--catalogue", help="A file of new or changed items to take into account.")
    return parser


def _limits(query: "BatchQuery", flags: Any, candidates: Any = None) -> dict[str, Any]:
    from transnets.serving.items import parse_filters

    if flags.candidates is not None:
        candidates = query.distinct("item", flags.candidates)
    return {
        "k": flags.k,
        "candidates": candidates,
        "exclude": flags.exclude,
        "where": parse_filters(flags.where or []),
    }


def add_run(parser: "Parser") -> None:
    parser.add_argument("run", help="A finished run's folder, local or a URL.")
    parser.add_argument(
        "--allow_model", help="The import path of the run's model, if it is a class of your own."
    )


def _add_pairs(parser: "Parser") -> None:
    parser.add_argument("pairs", nargs="?", help=PAIRS_HELP)
    parser.add_argument(
        "--user", action="append", help="A user's id, in place of a file. Repeat it for more."
    )
    parser.add_argument("--item", action="append", help="An item's id. Repeat it for more.")


def _parse(parser: "Parser", arguments: Sequence[str]) -> tuple["BatchQuery", Any]:
    from transnets.config import flatten
    from transnets.serving.queries import BatchQuery

    flags = parser.parse_args(list(arguments))
    for name in ("--reviews", "--users", "--items", "--candidates", "--catalogue"):
        if sum(argument.split("=")[0] == name for argument in arguments) > 1:
            raise UserError(f"{name} is given twice; name several files by a folder or a glob")
    view: Any = flags.get("view") or "all"
    settings = flatten(flags.data.as_dict())
    inputs = [source for name in INPUTS if (source := flags.get(name))]
    options = flags.output, flags.overwrite, flags.allow_model, inputs, flags.get("catalogue")
    return BatchQuery(flags.run, view, flags.get("reviews"), settings, *options), flags


def _require_one(flags: Any, *ways: str) -> None:
    """Each way of asking is the names of the flags that it takes. Exactly one must be used, and in full."""
    given = {name for way in ways for name in way.split() if flags[name] is not None}
    if not any(given == set(way.split()) for way in ways):
        files = {"pairs": "a file of pairs", "texts": "a file of texts"}
        names = (files.get(way) or " with ".join(f"--{name}" for name in way.split()) for way in ways)
        raise UserError(f"give either {', or '.join(names)}")
