"""The `transnets` command. Each subcommand imports what it needs, so that help and refusals come at once."""

import io
import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence

from transnets.cli import deploying, training, using
from transnets.errors import TERMINATED, UserError, explained, interruptible

COMMANDS: dict[str, Callable[[Sequence[str]], str | None]] = {
    "prepare": training.prepare,
    "train": training.train,
    "compare": training.compare,
    "tune": training.tune,
    "predict": using.predict,
    "recommend": using.recommend,
    "similar": using.similar,
    "search": using.search,
    "explain": using.explain,
    "estimate": using.estimate,
    "evaluate": using.evaluate,
    "score": using.score,
    "update": deploying.update,
    "serve": deploying.serve,
    "export": deploying.export,
}
RESUMED = {"train", "compare", "tune", "update"}


def usage() -> str:
    commands = (f"  {name:11}{command.__doc__}" for name, command in COMMANDS.items())
    return "\n".join(["usage: transnets COMMAND [--help] ...", "       transnets --version", "", *commands])


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        print(usage())
        return 0
    if name == "--version":
        from importlib.metadata import version

        print("transnets", version("transnets"))
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # reviews may be in a script that the locale lacks
    # Nothing here forks. Under any other method, Numba's and tqdm's locks are named semaphores. Those take
    # a process to track them, which prints a warning if this one is killed.
    multiprocessing.set_start_method("fork", force=True)
    try:
        if name not in COMMANDS:
            raise UserError(f"there is no command {name!r}; the commands are {', '.join(COMMANDS)}")
        with interruptible(), explained():
            if summary := COMMANDS[name](rest):
                print(summary)
            sys.stdout.flush()
    except UserError as error:
        if isinstance(error.__cause__, BrokenPipeError):  # as from `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        print("error:", *str(error).splitlines(), file=sys.stderr)
        return 2
    except (KeyboardInterrupt, SystemExit) as stop:
        if isinstance(stop, SystemExit) and stop.code != TERMINATED:  # as after --help
            raise
        advice = " With the same --run.dir, a run goes on from its last checkpoint." * (name in RESUMED)
        print(f"Interrupted.{advice}", file=sys.stderr)
        return 130 if isinstance(stop, KeyboardInterrupt) else TERMINATED
    return 0
