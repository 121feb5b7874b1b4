"""A form made from an engine's parameter dataclass."""

import contextlib
import dataclasses
import functools
import html
import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ctk
import qt
from slicer.i18n import getContext, translate
from slicer.i18n import tr as _

from medkernels.errors import InputError
from medkernels.parameters import Spec, specs
from medkernels.ui.connectors import Connector

LARGEST = 1e9


class Row(NamedTuple):
    """How a module shows one parameter.

    `slider` gives the span of a slider. `start` is what an automatic number becomes when the user takes it over.
    """

    label: str
    choices: Mapping[Any, str] | None = None
    slider: Callable[[], tuple[float, float]] | None = None
    start: float = 1


class OptionsForm(Connector):
    """Stores, as a JSON object, the preset and the keyword options that differ from it.

    Parameters named in `main` go to `main_layout` and the rest to `advanced_layout`.
    """

    def __init__(
        self,
        parameters: Any,
        main_layout: Any,
        advanced_layout: Any,
        rows: Mapping[str, Row],
        *,
        main: Sequence[str] = (),
        presets: Sequence[str] = (),
    ) -> None:
        super().__init__(main_layout.parentWidget())
        self._parameters = parameters
        context = getContext(inspect.getfile(parameters))
        self._specs = {
            name: dataclasses.replace(spec, help=translate(context, spec.help), by_axis=False)
            for name, spec in specs(parameters)
        }
        if presets:
            self._specs = {
                "preset": Spec(presets[0], _("A set of values for all the settings"), str, choices=tuple(presets))
            } | self._specs
        self.options: dict[str, Any] = {}
        self._own_defaults: Mapping[str, Any] = {}
        self.editors: dict[str, Any] = {}
        self._setters: dict[str, Callable[[Any], None]] = {}
        self._showing = False
        for name in dict.fromkeys([*main, *self._specs]):
            spec, row = self._specs[name], rows.get(name) or Row(name.replace("_", " ").capitalize() + ":")
            editor, self._setters[name] = _editor(spec, row, functools.partial(self._edited, name))
            editor.objectName = name
            editor.toolTip = _tool_tip(name, spec)
            grid = main_layout if name in main else advanced_layout
            line = grid.rowCount()
            grid.addWidget(qt.QLabel(row.label), line, 0)
            grid.addWidget(editor, line, 1)
            self.editors[name] = editor
        self.show()

    def read(self) -> str:
        return json.dumps(self.options, sort_keys=True)

    def write(self, value: str) -> None:
        stored = {}
        with contextlib.suppress(ValueError, TypeError):
            stored = dict(json.loads(value))
        options = {}
        # What another release stored may have no meaning in this one.
        for name in stored.keys() & self.editors.keys():
            with contextlib.suppress(InputError):
                options[name] = self._specs[name].checked(name, stored[name])
        if options != self.options:
            self.options = options
            self.show()

    def reset(self) -> None:
        """Go back to the defaults."""
        self._edit_all({})

    def edit(self, name: str, value: Any) -> None:
        """Change one parameter, as if the user had."""
        self._edited(name, value)
        self.show()

    def set_defaults(self, defaults: Mapping[str, Any]) -> None:
        """Say which defaults the task in hand has, in place of the preset's."""
        if defaults != self._own_defaults:
            self._own_defaults = defaults
            self.show()

    def value(self, name: str) -> Any:
        """The value in force of one parameter."""
        return self.options.get(name, self._preset_value(name))

    def summary(self, settings: Mapping[str, Any]) -> str:
        """A few words for a run's settings: its preset, and what differed from that."""
        presets = self._specs["preset"].choices or () if "preset" in self._specs else ()
        preset = settings.get("preset") if settings.get("preset") in presets[1:] else None
        usual = self._parameters.preset(preset) if preset else self._parameters()
        changed = [
            f"{name} {settings[name]}" for name, value in vars(usual).items() if settings.get(name, value) != value
        ]
        return ", ".join(filter(None, [preset, *changed])) or _("defaults")

    def _preset_value(self, name: str) -> Any:
        if name in self._own_defaults:
            return self._own_defaults[name]
        if name == "preset" or "preset" not in self.options:
            return self._specs[name].default
        return getattr(self._parameters.preset(self.options["preset"]), name)

    def _edited(self, name: str, value: Any) -> None:
        if self._showing:
            return
        if name == "preset":
            self._edit_all({} if value == self._specs[name].default else {name: value})
            return
        self.options = {**self.options, name: value}
        if value == self._preset_value(name):
            del self.options[name]
        self.changed()

    def _edit_all(self, options: dict[str, Any]) -> None:
        self.options = options
        self.show()
        self.changed()

    def show(self) -> None:
        """Put the values in force in the editors, and ask the sliders for their spans again."""
        self._showing = True
        try:
            for name, setter in self._setters.items():
                setter(self.value(name))
        finally:
            self._showing = False


def show_rows(visible: bool, *fields: Any) -> None:
    """Show or hide widgets, each with the label that the .ui file names after it."""
    for field in fields:
        field.visible = visible
        if (label := field.parentWidget().findChild("QLabel", f"{field.objectName}Label")) is not None:
            label.visible = visible


def _tool_tip(name: str, spec: Spec) -> str:
    text = f"{spec.help} ({spec.unit})" if spec.unit else spec.help
    return _("<p>{help}.</p><p>In scripts: <code>{name}</code></p>").format(help=html.escape(text), name=name)


def _editor(spec: Spec, row: Row, edited: Callable[[Any], None]) -> tuple[Any, Callable[[Any], None]]:
    """A widget that calls `edited` with each new value, and the function that shows a value in it."""
    if spec.choices is not None or (spec.kind is bool and spec.default is None):
        return _combo_box(spec, row, edited)
    if spec.kind is bool:
        box = qt.QCheckBox()
        box.connect("toggled(bool)", edited)
        return box, box.setChecked
    if spec.default is None:
        return _optional_number(spec, row, edited)
    return _number(spec, row, edited)


def _combo_box(spec: Spec, row: Row, edited: Callable[[Any], None]) -> tuple[Any, Callable[[Any], None]]:
    values = [*([None] if spec.default is None else []), *(spec.choices or (True, False))]
    labels = {None: _("Automatic"), **(row.choices or {})}
    box = qt.QComboBox()
    box.sizeAdjustPolicy = qt.QComboBox.AdjustToMinimumContentsLengthWithIcon
    box.addItems([labels.get(value, str(value).capitalize()) for value in values])
    box.connect("currentIndexChanged(int)", lambda index: edited(values[index]))
    return box, lambda value: box.setCurrentIndex(values.index(value))


def _number(spec: Spec, row: Row, edited: Callable[[Any], None]) -> tuple[Any, Callable[[Any], None]]:
    low, high = spec.range or (-LARGEST, LARGEST)
    low, high = max(low, -LARGEST), min(high, LARGEST)
    box = ctk.ctkSliderWidget() if row.slider else qt.QDoubleSpinBox()
    box.suffix = f" {spec.unit}" if spec.unit else ""

    def decimals(value: float) -> int:
        return 0 if spec.kind is int else max(2, 1 - math.floor(math.log10(abs(value) or 1)))

    def show(value: float) -> None:
        shown_low, shown_high = row.slider() if row.slider else (low, high)
        box.decimals = max(decimals(value), decimals(shown_low if row.slider else spec.default or 1))
        # A limit that rounds to zero would let the box offer a value that the engine refuses.
        box.minimum = min(value, max(shown_low, 10.0**-box.decimals) if shown_low > 0 else shown_low)
        box.maximum = max(value, shown_high)
        box.singleStep = 1 if spec.kind is int else 10.0 ** (1 - box.decimals)
        box.value = value

    if not row.slider:
        box.keyboardTracking = False
    box.connect("valueChanged(double)", lambda value: edited(spec.kind(value)))
    return box, show


def _optional_number(spec: Spec, row: Row, edited: Callable[[Any], None]) -> tuple[Any, Callable[[Any], None]]:
    automatic = qt.QCheckBox(_("Automatic"))
    number, show_number = _number(spec, row, lambda value: None if automatic.checked else edited(value))
    low, high = spec.range or (-LARGEST, LARGEST)

    def toggled(is_automatic: bool) -> None:
        number.enabled = not is_automatic
        edited(None if is_automatic else spec.kind(number.value))

    def show(value: float | None) -> None:
        automatic.checked = value is None
        if value is not None:
            show_number(value)

    automatic.checked = True
    show_number(min(max(row.start, low), high))
    number.enabled = False
    automatic.connect("toggled(bool)", toggled)
    pair = qt.QWidget()
    layout = qt.QHBoxLayout(pair)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.addWidget(number, 1)
    layout.addWidget(automatic)
    return pair, show
