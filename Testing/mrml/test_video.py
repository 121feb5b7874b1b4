"""Frames from live and compressed volume nodes."""

import numpy as np
import pytest
import slicer
from slicer.util import arrayFromVolume

from medkernels import InputError
from medkernels.mosaic.phantom import phantom_video
from medkernels.mrml.images import image_data
from Testing.mrml import scenes


def fed(values):
    from FetoMosaicLib.live import Feed

    node = scenes.volume_node(np.zeros((1, 4, 4), np.uint8))
    feed = Feed(node)
    feed.open()
    for value in values:
        slicer.util.updateVolumeFromArray(node, np.full((1, 4, 4), value, np.uint8))
    return node, feed


def taken(feed):
    return [frame.flat[0] for _, frame in iter(feed.take, None)]


def test_the_feed_gives_each_frame_once_and_in_order():
    node, feed = fed([1, 2, 3])
    arrayFromVolume(node)[:] = 9
    node.InvokeEvent(node.ImageDataModifiedEvent)
    assert (taken(feed), feed.dropped) == ([0, 1, 2, 3], 0)
    slicer.util.updateVolumeFromArray(node, np.zeros((2, 4, 4), np.uint8))
    with pytest.raises(InputError, match="2 slices"):
        feed.take()


@pytest.mark.parametrize(("limit", "value", "left"), [("MOST_WAITING", 2, [4, 5]), ("LONGEST_LAG_SECONDS", 0, [5])])
def test_under_overload_the_oldest_frames_are_dropped_and_counted(monkeypatch, limit, value, left):
    monkeypatch.setattr(f"FetoMosaicLib.live.{limit}", value)
    _, feed = fed(range(1, 6))
    assert (taken(feed), feed.dropped) == (left, 6 - len(left))


def compressed(picture):
    encoder = slicer.vtkMRMLStreamingVolumeNode()
    encoder.SetCodecFourCC("RV24")
    encoder.SetAndObserveImageData(image_data(picture[None]))
    assert encoder.EncodeImageData()
    return encoder.GetFrame()


def streaming_node(picture):
    node = slicer.vtkMRMLStreamingVolumeNode()
    node.SetAndObserveFrame(compressed(picture))
    return node


def is_decoded(node):
    return slicer.vtkMRMLVolumeNode.GetImageData(node) is not None


def test_a_compressed_recording_is_read_without_being_left_decoded(cpu):
    from FetoMosaicLib.recording import RecordingTask

    from medkernels.mrml.sequences import video_sequences

    frames = [*phantom_video(frames=4, size=192, turns=0.1, picture=scenes.placenta())]
    sequence = scenes.sequence_node([streaming_node(frame) for frame in frames])
    plain = scenes.sequence_node([scenes.volume_node(frame[None], None, "vtkMRMLVectorVolumeNode") for frame in frames])
    assert sequence in video_sequences()
    mosaics = [arrayFromVolume(RecordingTask(each, device=cpu).run().mosaic) for each in (sequence, plain)]
    np.testing.assert_array_equal(*mosaics)
    assert not any(is_decoded(sequence.GetNthDataNode(n)) for n in range(len(frames)))


def test_a_compressed_stream_that_no_view_shows_is_followed():
    from FetoMosaicLib.live import Feed

    node = streaming_node(np.zeros((4, 4, 3), np.uint8))
    feed = Feed(node)
    feed.open()
    for value in (1, 2):
        node.SetAndObserveFrame(compressed(np.full((4, 4, 3), value, np.uint8)))
    assert taken(feed) == [0, 1, 2]


def test_a_missing_codec_is_named():
    from FetoMosaicLib.frames import FrameReader

    node = streaming_node(np.zeros((4, 4, 3), np.uint8))
    node.GetFrame().SetCodecFourCC("VP90")
    with pytest.raises(InputError, match="compressed as VP90"):
        FrameReader().read(node)
