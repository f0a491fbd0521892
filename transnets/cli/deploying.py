"""The commands that put a run to work: updating it, serving it, and exporting its vectors."""

import os
from collections.abc import Sequence
from importlib.util import find_spec

from transnets.cli.using import add_run
from transnets.errors import UserError


def update(arguments: Sequence[str]) -> str:
    """Go on from a finished run with new reviews and items, or without some users, into a new run."""
    from transnets.config import flatten
    from transnets.flags import Parser
    from transnets.reading.settings import SourceSettings

    parser = Parser(prog="transnets update", usage="%(prog)s RUN [options]", description=update.__doc__)
    add_run(parser)
    parser.add_argument("--reviews", help="New reviews: a file, a folder or a glob.")
    parser.add_argument("--catalogue", "--data.catalogue", help="New or changed items.")
    parser.add_argument("--forget", help="A file with the column user_id: users to remove.")
    parser.add_argument("--run.dir", dest="new_run", help="The new run's folder. By default, a new one.")
    parser.add_argument("--run.track", dest="track", choices=["mlflow"])
    parser.add_argument("--train.workers", type=int)
    parser.add_argument("--train.device", choices=["auto", "cpu", "gpu"])
    parser.add_argument("--train.max_steps", type=int, help="By default, enough for 10 examples a new row.")
    parser.add_class_arguments(SourceSettings, "data", skip={"source", "scale"})
    flags = parser.parse_args(list(arguments))
    given = flatten(flags.data.as_dict(), "data.") | flatten(flags.train.as_dict(), "train.")
    given = {name: value for name, value in (given | {"run.track": flags.track}).items() if value is not None}

    from transnets.evaluation.report import describe
    from transnets.jobs import update as job

    changes = flags.reviews, flags.catalogue, flags.forget
    run, report = job.update(flags.run, flags.new_run, *changes, given, flags.allow_model)
    return f"\n{describe(report)}\nThe run is in {run.url}"


def serve(arguments: Sequence[str]) -> None:
    """Answer over HTTP, from a run or from the newest in a folder of runs."""
    from transnets.flags import Parser

    parser = Parser(prog="transnets serve", description=serve.__doc__)
    add_run(parser)
    parser.add_argument("--host", default="127.0.0.1", help="Any address but loopback needs a token.")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--token", help="What clients send as Bearer. $TRANSNETS_TOKEN keeps it out of `ps`.")
    flags = parser.parse_args(list(arguments))
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise UserError("serve needs more packages: pip install 'transnets[serve]'")
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # a request is too small to share out; run more servers

    from transnets.serving import http

    token = flags.token or os.environ.get("TRANSNETS_TOKEN")
    http.serve(flags.run, flags.host, flags.port, token, flags.allow_model)


def export(arguments: Sequence[str]) -> str:
    """Write user and item vectors as Parquet, for a vector database."""
    from transnets.flags import Parser

    parser = Parser(prog="transnets export", description=export.__doc__)
    add_run(parser)
    parser.add_argument("--output", required=True, help="A new folder, local or a URL.")
    parser.add_argument("--overwrite", action="store_true", help="Replace an earlier export.")
    flags = parser.parse_args(list(arguments))

    from transnets.serving import export as exporting
    from transnets.serving.recommender import Recommender

    model = Recommender.open(flags.run, "all", flags.allow_model)
    items, users = exporting.export(model, flags.output, flags.overwrite)
    return f"Wrote the vectors of {items:,} items and {users:,} users to {flags.output}"
