"""The flags that choose a device, and those that follow an engine's parameter dataclass."""

import argparse
from collections.abc import Iterable, Mapping
from typing import Any

from medkernels.cli.parser import Switch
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


def add_parameters(
    parser: argparse.ArgumentParser,
    parameters: type,
    presets: Iterable[str] = (),
    defaults: Mapping[str, Any] | None = None,
    preset_help: str = "start from these settings; other flags override them",
) -> None:
    """`defaults` are shown for a command that has its own."""
    add_device(parser)
    group = parser.add_argument_group("parameters")
    if presets:
        group.add_argument("--preset", choices=list(presets), help=preset_help)
    for name, spec in specs(parameters):
        default = (defaults or {}).get(name, "automatic" if spec.default is None else spec.default)
        limits = f"{spec.range[0]:g} to {spec.range[1]:g}, " if spec.range else ""
        axes = ": one number, or X,Y,Z" * spec.by_axis
        text = f"{spec.help}{axes} ({limits}default: {default})".replace("%", "%%")
        how: dict[str, Any] = {"action": Switch}
        if spec.kind is not bool:
            how = {
                "type": _numbers if spec.by_axis else spec.kind,
                "choices": spec.choices,
                "metavar": None if spec.choices else spec.unit.upper() or "N",
            }
        group.add_argument(flag(name), default=argparse.SUPPRESS, help=text, **how)


def _numbers(text: str) -> float | tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number nor numbers between commas") from None
    return numbers if len(numbers) > 1 else numbers[0]


def given_parameters(arguments: argparse.Namespace, parameters: type) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name, _ in specs(parameters) if name in arguments}


def chosen_parameters(arguments: argparse.Namespace, parameters: Any) -> Any:
    preset = getattr(arguments, "preset", None)
    return changed(parameters.preset(preset) if preset else parameters(), given_parameters(arguments, parameters))
