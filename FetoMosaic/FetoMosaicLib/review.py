"""The panel's section for going over a map: replay, other pictures of it, pins and a scale."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import qt
import slicer
from slicer.i18n import tr as _

from FetoMosaicLib import display, markups
from FetoMosaicLib.clicks import Clicks
from FetoMosaicLib.labels import statusLabel
from FetoMosaicLib.outputs import VesselsTask
from FetoMosaicLib.pins import Pin, addPin, locate, movePins, readPins
from FetoMosaicLib.plane import Plane
from FetoMosaicLib.posetable import PoseTable, isPoseTable
from FetoMosaicLib.session import Session, Update
from medkernels.errors import InputError
from medkernels.mosaic import MosaicMap
from medkernels.mosaic.homography import transform
from medkernels.mrml import sequences
from medkernels.ui import drawing

FRAME_MS = 40
PICTURES = ("last", "first", "vessels")


class Review:
    """Works from the panel's parameter node, so that it also serves a scene that has just been opened."""

    def __init__(self, panel: Any) -> None:
        self._panel, self._ui = panel, panel.ui
        self._table: PoseTable | None = None
        self._tableStamp: Any = None
        self._exact: tuple[Any, MosaicMap] | None = None
        self._frames: tuple[str, Any] | None = None
        self.shown: int | None = None  # the video's own number for the frame on the screen
        self._watched: list[tuple[Any, int]] = []
        self._isNew = False
        self._clicks = Clicks(display.VIEWS, self.click)
        self._player, self._later = qt.QTimer(), qt.QTimer()
        self._player.setInterval(FRAME_MS)
        self._later.setSingleShot(True)
        self._player.connect("timeout()", self._advance)
        self._later.connect("timeout()", self._refresh)
        ui = self._ui
        ui.pictureComboBox.addItems([_("As last seen"), _("As first seen"), _("Vessels stressed (an aid to viewing)")])
        ui.pictureComboBox.connect("activated(int)", lambda _: self._choosePicture())
        ui.playButton.connect("toggled(bool)", lambda isOn: self._player.start() if isOn else self._player.stop())
        ui.frameSlider.connect("valueChanged(int)", self._showFrame)
        ui.pinButton.connect("clicked()", lambda: ui.rulerButton.setChecked(False))
        ui.rulerButton.connect("clicked()", self._beginRuler)
        ui.lengthSpinBox.connect("valueChanged(double)", self._setLength)

    @property
    def _node(self) -> Any:
        return self._panel.parameterNode

    @property
    def _isLive(self) -> bool:
        return self._panel.live is not None and self._panel.runner.task is not None

    def close(self) -> None:
        """Let go of the scene."""
        self._ui.playButton.checked = False
        self._later.stop()
        self._clicks.detach()
        self._watch()
        self._table = self._tableStamp = self._exact = self._frames = self.shown = None

    def takeMap(self, mosaic: MosaicMap) -> None:
        """That of the outputs which have just been written. It places pins more exactly than their table."""
        self._exact = self._node.mosaicVolume.GetImageData(), mosaic

    def update(self) -> None:
        """Make the controls follow the parameter node."""
        ui, node = self._ui, self._node
        stamp = node.poseTable and (node.poseTable.GetID(), node.poseTable.GetTable().GetMTime())
        if stamp != self._tableStamp:
            self._table, self._tableStamp = PoseTable(node.poseTable) if isPoseTable(node.poseTable) else None, stamp
        isFinished = self._table is not None and node.mosaicVolume is not None and self._panel.runner.task is None
        canReplay = isFinished and node.source != "live"
        ui.reviewSection.visible = isFinished or self._isLive
        ui.replayRow.visible = ui.replayRowLabel.visible = ui.frameLabel.visible = canReplay
        ui.pictureComboBox.enabled = isFinished
        ui.playButton.checked &= canReplay
        ruler = node.knownLength
        with _quiet(ui.lengthSpinBox):
            ui.lengthSpinBox.value = markups.lengthOf(ruler)
        ui.lengthSpinBox.enabled = ruler is not None
        browser = node.source == "sequence" and node.inputSequence and sequences.browser_of(node.inputSequence)
        self._watch(node.pins, ruler, browser or None)
        if self._isNew and isFinished:
            self._later.start()

    def show(self) -> None:
        """The module's views hold the map. The rest follows once the panel is idle."""
        self._ui.pictureComboBox.currentIndex, self.shown, self._frames = 0, None, None
        self._isNew = True
        self._later.start()

    def followLive(self, session: Session, update: Update) -> None:
        """Draw the pins that the worker has located, and give it those that there are now."""
        self._clicks.attach()
        self.shown = update.placement.index
        self._draw(session.plane, update.pins)
        session.pins = [readPins(each, session.plane) for each in (self._node.pins, self._node.knownLength)]

    def click(self, view: str, world: np.ndarray) -> None:
        """A click in the view "Video" or "Map" adds a pin or an end of the known length, or seeks a spot's frame."""
        ui, volume = self._ui, display.VIEWS.background(view)
        if volume is None or self._node is None or not (self._isLive or self._isShowingResult()):
            return
        local = markups.localPoint(volume, world)
        if not (ui.pinButton.checked or ui.rulerButton.checked):
            if view == "Map" and ui.replayRow.visible:
                self._seek(Plane(volume).pixelAt(local))
            return
        target = self._node.knownLength if ui.rulerButton.checked else self._node.pins
        if target is None:
            target = self._node.pins = markups.addMarkups(markups.POINTS, self._node.mosaicVolume, "pins")
        if view == "Map":
            target.AddControlPoint(local.tolist())
        elif self.shown is not None:
            x, y = Plane(volume).pixelAt(local).tolist()
            addPin(target, (self.shown, x, y))
        ui.rulerButton.checked &= target.GetNumberOfControlPoints() < 2

    def _isShowingResult(self) -> bool:
        hasResult = self._node is not None and self._table is not None and self._node.mosaicVolume is not None
        return hasResult and self._panel.runner.task is None and display.VIEWS.is_shown

    def _geometry(self) -> Any:
        isCurrent = self._exact is not None and self._exact[0] is self._node.mosaicVolume.GetImageData()
        return self._exact[1] if self._exact and isCurrent else self._table

    def _seek(self, pixel: np.ndarray) -> None:
        self._ui.playButton.checked = False
        if (frame := self._geometry().best_frame(pixel)) is None:
            self._ui.frameLabel.text = _("No frame shows that spot")
        else:
            self._ui.frameSlider.value = frame

    def _advance(self) -> None:
        slider = self._ui.frameSlider
        slider.value = (slider.value + 1) % (slider.maximum + 1)

    def _showFrame(self, index: int) -> None:
        if self._table is None or not self._isShowingResult():
            return
        node, number = self._node, self._table.frames[index]
        if node.source == "sequence":
            sequences.play_together(node.inputSequence).SetSelectedItemNumber(number)
            return
        from medkernels.io import read_frames

        path = node.videoPath if node.source == "video" else node.folderPath
        try:
            if self._frames is None or self._frames[0] != path:
                self._frames = path, read_frames(path)
            frame, self.shown = self._frames[1].at(number), number
        except (InputError, OSError) as error:
            frame, self.shown, self._ui.playButton.checked = None, None, False
            self._ui.frameLabel.text = str(error)
        with drawing.held():
            display.showFrame(frame)
            self._refresh()

    def _refresh(self) -> None:
        """Draw what depends on the frame shown, and on the pins."""
        if self._table is None or not self._isShowingResult():
            return
        node, table, plane = self._node, self._table, Plane(self._node.mosaicVolume)
        if self._isNew:
            self._isNew, self.shown = False, table.frames[-1]
            self._clicks.attach()
            with _quiet(self._ui.frameSlider) as slider:
                slider.maximum = len(table.frames) - 1
            if node.source in ("video", "folder"):
                self._showFrame(len(table.frames) - 1)
                return
        if node.source == "sequence" and node.inputSequence is not None:
            self.shown = sequences.play_together(node.inputSequence).GetSelectedItemNumber()
        outline = np.empty((0, 2))
        if self.shown in table.numbers:
            index = table.numbers.index(self.shown)  # type: ignore[arg-type]
            outline = transform(table.poses[index], table.fieldOfView)
            with _quiet(self._ui.frameSlider) as slider:
                slider.value = index
            line = _("Frame {number}: {status}")
            self._ui.frameLabel.text = line.format(number=self.shown, status=statusLabel(table.statuses[index]))
        elif self.shown is not None:
            self._ui.frameLabel.text = _("Frame {number}: not used").format(number=self.shown)
        display.drawOutline(plane, outline)
        asked = (readPins(each, plane) for each in (node.pins, node.knownLength))
        self._draw(plane, [locate(each, self._geometry(), table.numbers, self.shown) for each in asked])

    def _draw(self, plane: Plane, located: list[list[Pin]]) -> None:
        node = self._node
        for target, pins in zip((node.pins, node.knownLength), located, strict=False):
            if target is not None:
                movePins(target, plane, pins)
        markups.showOnMap(node.pins, node.knownLength)
        markups.showInVideo(node.pins, located[0] if located else [])
        others = node.beforeVolume, node.coverageVolume, node.pathModel, node.marksModel, node.pins
        scale = markups.applyScale(node.knownLength, node.mosaicVolume, [*others, *display.helpersOnMap()])
        if scale is None:
            self._ui.scaleLabel.text = _("No scale: lengths on the map are not millimetres.")
        else:
            spacing = scale * node.mosaicVolume.GetSpacing()[0]
            self._ui.scaleLabel.text = _("About {spacing:.3g} mm a pixel.").format(spacing=spacing)
        self._later.stop()  # these changes need no answer

    def _choosePicture(self) -> None:
        node, picture = self._node, PICTURES[self._ui.pictureComboBox.currentIndex]
        if self._table is None or not self._isShowingResult():
            return

        def show(volume: Any) -> None:
            display.VIEWS.set_layers("Map", volume or node.mosaicVolume)
            self._later.start()

        if picture == "vessels":
            width = self._table.viewWidth
            self._panel.startQuietly(lambda: VesselsTask(node.mosaicVolume, width, display.VESSELS), show)
        else:
            show(node.beforeVolume if picture == "first" else None)

    def _beginRuler(self) -> None:
        self._ui.pinButton.checked = False
        if self._ui.rulerButton.checked:
            if self._node.knownLength is None:
                self._node.knownLength = markups.addMarkups(markups.LINE, self._node.mosaicVolume, "known length")
            self._node.knownLength.RemoveAllControlPoints()

    def _setLength(self, millimetres: float) -> None:
        if self._node is not None and self._node.knownLength is not None:
            markups.setLength(self._node.knownLength, millimetres)
            self._later.start()

    def _watch(self, *nodes: Any) -> None:
        wanted = [node for node in nodes if node is not None]
        if wanted == list(dict.fromkeys(node for node, _ in self._watched)):
            return
        for node, tag in self._watched:
            node.RemoveObserver(tag)
        kind = slicer.vtkMRMLMarkupsNode
        self._watched = [
            (node, node.AddObserver(event, lambda *unused: self._later.start()))
            for node in wanted
            for event in (
                (kind.PointModifiedEvent, kind.PointRemovedEvent) if isinstance(node, kind) else ("ModifiedEvent",)
            )
        ]


@contextlib.contextmanager
def _quiet(widget: Any) -> Iterator[Any]:
    wasBlocked = widget.blockSignals(True)
    try:
        yield widget
    finally:
        widget.blockSignals(wasBlocked)
