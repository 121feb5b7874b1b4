"""Flags that follow an engine's parameter dataclass."""

import argparse
from collections.abc import Iterable
from typing import Any

from medkernels.device import DEVICE_CHOICES, Device, select_device
from medkernels.errors import DeviceError, InputError
from medkernels.parameters import changed, specs


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=DEVICE_CHOICES, default="auto", help="where to run (default: auto)")


def chosen_device(choice: str) -> Device:
    try:
        return select_device(choice)
    except DeviceError as error:
        raise InputError(f"{error}; `medkernels doctor` says what to do") from None


def add_parameters(parser: argparse.ArgumentParser, parameters: type, presets: Iterable[str] = ()) -> None:
    add_device(parser)
    group = parser.add_argument_group("parameters")
    if presets:
        group.add_argument(
            "--preset", choices=list(presets), help="start from these settings; other flags override them"
        )
    for name, spec in specs(parameters):
        default = "automatic" if spec.default is None else spec.default
        limits = f"{spec.range[0]:g} to {spec.range[1]:g}, " if spec.range else ""
        text = f"{spec.help} ({limits}default: {default})".replace("%", "%%")
        how: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if spec.kind is not bool:
            how = {
                "type": spec.kind,
                "choices": spec.choices,
                "metavar": None if spec.choices else spec.unit.upper() or "N",
            }
        group.add_argument(flag(name), default=argparse.SUPPRESS, help=text, **how)


def chosen_parameters(arguments: argparse.Namespace, parameters: Any) -> Any:
    preset = getattr(arguments, "preset", None)
    given = {name: getattr(arguments, name) for name, _ in specs(parameters) if name in arguments}
    return changed(parameters.preset(preset) if preset else parameters(), given)
