"""The parser that all commands share."""

import argparse
from typing import Any, NoReturn

from medkernels.errors import InputError


class Parser(argparse.ArgumentParser):
    """Refuses a flag that is given twice, where argparse would keep the last."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in None, "store":
            self.register("action", name, _Store)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._given: dict[str, object] = {}
        return super().parse_known_args(args, namespace)

    def note(self, action: argparse.Action, value: object) -> None:
        if self._given.setdefault(action.dest, value) != value:
            self.error(f"{action.option_strings[0]} is given twice, with different values, but takes only one")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        if option:
            parser.note(self, values)
        setattr(namespace, self.dest, values)


class Switch(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        parser.note(self, option)
        super().__call__(parser, namespace, values, option)
