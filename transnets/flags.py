"""Flags and YAML files to typed settings, with errors of one line."""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, get_loader, set_loader
from yaml import YAMLError

from transnets import storage
from transnets.config import Settings, flatten, from_tree
from transnets.errors import UserError


def _load(text: str) -> Any:
    """A flag's value such as "# stars" is text, though YAML would read it as a comment."""
    return text if text.lstrip().startswith("#") and "\n" not in text else get_loader("yaml")(text)


set_loader("flags", _load, exceptions=(YAMLError,))


class Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        options |= {"parser_mode": "flags", "allow_abbrev": False}
        super().__init__(**options)
        self.extra = ""  # the group of a command's own further settings, if it has any

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Name the first thing that is wrong and, for a typing slip, the nearest flag."""
        message = " ".join(message.split())
        if unknown := re.match(r"unrecognized arguments: --([^\s=]+)", message):
            message = self.no_such(unknown[1])
        elif unknown := re.search(r"(?:Group '(.*?)' does not accept option|Option) '(.*?)'", message):
            message = self.no_such(".".join(filter(None, unknown.groups())))
        elif broken := re.match(r"Problems parsing config.*?parser_mode=\S+ (.*)", message):
            message = "the --config file is not valid YAML: " + broken[1].replace(
                'in "<unicode string>",', "at"
            )
        elif valueless := re.match(r"argument (--\S+): expected one argument", message):
            message += f"; write one that starts with a dash as {valueless[1]}=-x"
        raise UserError(re.sub(r'Parser key "(.*?)"', r"--\1", message))

    def no_such(self, name: str) -> str:
        known = [action.dest for action in self._actions]
        near = [flag for flag in known if flag.endswith(f".{name}")] or difflib.get_close_matches(
            name, known, 1
        )
        return f"there is no setting --{name}" + (f"; did you mean --{near[0]}?" if near else "")


def settings_parser(command: str, description: str, extra: type | None = None) -> Parser:
    """`extra` is a dataclass of further settings, whose flags start with the command's name."""
    parser = Parser(
        prog=f"transnets {command}",
        usage="%(prog)s [--config FILE] [--SETTING VALUE ...]",
        description=description,
    )
    parser.add_argument(
        "--config", action="config", help="A YAML file of settings, local or a URL. Later flags override it."
    )
    parser.add_class_arguments(Settings)
    if extra:
        parser.add_class_arguments(extra, command)
        parser.extra = command
    return parser


def parse(parser: Parser, arguments: Sequence[str]) -> tuple[Settings, dict[str, Any], set[str]]:
    """The settings, the command's own further ones, and the names of all that the user gave."""
    arguments = _with_remote_configs(arguments)
    values = parser.parse_args(list(arguments)).as_dict()
    values.pop("config")
    extra = values.pop(parser.extra, {})
    given = set(flatten(parser.parse_args(list(arguments), defaults=False).as_dict()))
    settings = from_tree(values)
    _check_corpus(settings, given)
    return settings, extra, given


def _with_remote_configs(arguments: Sequence[str]) -> list[str]:
    """The parser takes YAML itself in place of a file's name, and so can be given what a bucket holds."""
    parts = [
        part
        for each in arguments
        for part in (each.split("=", 1) if each.startswith("--config=") else [each])
    ]
    for index, (flag, url) in enumerate(pairwise(parts), 1):
        if flag == "--config" and "\n" not in url and storage.is_remote(url):
            if not storage.exists(url):
                raise UserError(f"there is no --config file {url}")
            parts[index] = f"\n{storage.read_bytes(url).decode(errors='replace')}"
    return parts


def from_mapping(values: Mapping[str, Any], has_frame: bool = False) -> Settings:
    """Settings from Python values by their dotted names, checked as flags are."""
    parser = Parser()
    parser.add_class_arguments(Settings)
    parsed = parser.parse_object({name: _plain(value) for name, value in values.items()})
    settings = from_tree(parsed.as_dict())
    if not has_frame:
        _check_corpus(settings, set(values))
    return settings


def _plain(value: Any) -> Any:
    """Paths as text, and NumPy's numbers and arrays as Python's."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_plain(element) for element in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _check_corpus(settings: Settings, given: set[str]) -> None:
    """A corpus without a source must agree with every setting given, even with one at its default."""
    if settings.data.corpus and not settings.data.source:
        from transnets.corpus.request import open_with

        open_with(settings.data, given)
