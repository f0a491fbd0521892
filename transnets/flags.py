"""Flags and YAML files to typed settings, with errors of one line."""

import difflib
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from jsonargparse import ArgumentParser

from transnets.config import Settings, flatten, from_tree
from transnets.errors import UserError


class Parser(ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Name the first thing that is wrong and, for a typing slip, the nearest flag."""
        message = " ".join(message.split())
        if unknown := re.match(r"unrecognized arguments: --([^\s=]+)", message):
            message = self.no_such(unknown[1])
        elif unknown := re.search(r"(?:Group '(.*?)' does not accept option|Option) '(.*?)'", message):
            message = self.no_such(".".join(filter(None, unknown.groups())))
        elif broken := re.match(r"Problems parsing config.*? YAML: (.*)", message):
            message = "the --config file is not valid YAML: " + broken[1].replace(
                'in "<unicode string>",', "at"
            )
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
        allow_abbrev=False,
    )
    parser.add_argument("--config", action="config", help="A YAML file of settings. Later flags override it.")
    parser.add_class_arguments(Settings)
    if extra:
        parser.add_class_arguments(extra, command)
    return parser


def parse_settings(parser: Parser, arguments: Sequence[str]) -> Settings:
    values = parser.parse_args(list(arguments)).as_dict()
    values.pop("config")
    return from_tree(values)


def parse_with_extra(
    parser: Parser, arguments: Sequence[str], command: str
) -> tuple[Settings, dict[str, Any], set[str]]:
    """The settings, the command's own further ones, and the names of all that the user gave."""
    values = parser.parse_args(list(arguments)).as_dict()
    values.pop("config")
    extra = values.pop(command)
    return (
        from_tree(values),
        extra,
        set(flatten(parser.parse_args(list(arguments), defaults=False).as_dict())),
    )
