"""The interface: frames as people have them, live updates, limits and repeatability."""

import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest

from medkernels import Cancelled, InputError
from medkernels.mosaic import Mosaicker, MosaicParameters, Status
from Testing.mosaic.scenes import SIZE, pan, picture, run, spiral, travel, watched_spiral

TWINS = {
    "RGBA": lambda frame: np.dstack([frame, 0 * frame[..., 0]]),
    "16 bits": lambda frame: frame.astype(np.uint16) * 257,
    "12 bits, big-endian": lambda frame: np.rint(frame * (4095 / 255)).astype(">u2"),
    "strided": lambda frame: np.asfortranarray(frame),
}


def assert_same(first, second):
    assert first.statuses == second.statuses
    for name in ("image", "coverage", "poses"):
        np.testing.assert_array_equal(getattr(first.maps[0], name), getattr(second.maps[0], name))


def test_a_frame_gives_the_result_of_its_clean_twin(cpu):
    frames = spiral()[1][:4]
    clean = run(frames, cpu)[1]
    for twin in TWINS.values():
        assert_same(clean, run(map(twin, frames), cpu)[1])


def test_the_engine_loads_without_scipy():
    script = "import sys, medkernels.mosaic.mosaicker, medkernels.mosaic.cuda.backend; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=False).returncode == 0


def test_grey_frames_of_an_odd_size(cpu):
    frames = [frame[..., 1] for frame in pan(6, shape=(131, 197))]
    _, result = run(frames, cpu)
    assert_same(result, run([np.dstack([frame] * 3) for frame in frames], cpu)[1])
    np.testing.assert_allclose(travel(result.maps[0].poses)[-1], (30, 10), atol=0.1)


def test_leading_black_frames_change_nothing(cpu):
    frames = spiral()[1][:5]
    noise = np.random.default_rng(0).integers(0, 6, frames[0].shape, np.uint8)
    (_, plain), (_, late) = run(frames, cpu), run([0 * noise, noise, noise // 3 + 16, *frames], cpu)
    assert late.statuses[:3] == (Status.BLANK,) * 3
    np.testing.assert_array_equal(late.maps[0].poses[3:], plain.maps[0].poses)


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("count", [0, 2])
def test_nothing_to_see_gives_no_map(cpu, preset, count):
    mosaicker = Mosaicker(device=cpu, preset=preset)
    for _ in range(count):
        mosaicker.add(np.full((80, 80), 255, np.uint8))
    result = mosaicker.finish()
    assert mosaicker.changes() is None and result.maps == () and result.statuses == (Status.BLANK,) * count


@pytest.mark.parametrize("has_mask", [False, True])
def test_the_size_may_change(cpu, has_mask):
    video, frames = spiral()
    larger = [cv2.resize(frame, None, fx=1.5, fy=1.5) for frame in frames[6:12]]
    _, result = run([*frames[:6], *larger], cpu, mask=video.mask if has_mask else None)
    poses = result.maps[0].poses.copy()
    poses[6:] = poses[6:] @ [[1.5, 0, 0.25], [0, 1.5, 0.25], [0, 0, 1]]
    np.testing.assert_allclose(travel(poses), travel(video.poses[:12]), atol=0.4)
    assert result.warnings == ("the frame size changed during the video",)


def test_a_mask_hides_what_it_leaves_out(cpu):
    frames = [frame.copy() for frame in pan(6)]
    mask = np.full((SIZE, SIZE), 255, np.uint8)
    mask[:50] = 0
    for frame in frames:
        frame[:50] = (0, 255, 0)
    (mosaic,) = run(frames, cpu, mask=mask)[1].maps
    assert (mosaic.image[..., 1] <= mosaic.image[..., 0]).all() and 110 < len(mosaic.image) < 125


@pytest.mark.parametrize("options", [{"correct_lighting": False}, {"preset": "paper", "sift_contrast": 0.01}])
def test_one_frame_comes_back_as_it_went_in(device, options):
    frame = pan(1, shape=(100, 128))[0]
    (live,), result = run([frame], device, **options)
    (mosaic,) = result.maps
    left, top = np.rint(mosaic.poses[0, :2, 2]).astype(int)
    np.testing.assert_allclose(live.pose, np.eye(3), atol=1e-9)
    np.testing.assert_allclose([live.outline.min(0), live.outline.max(0)], [(0, 0), (127, 99)], atol=1.1)
    np.testing.assert_array_equal(mosaic.image[top : top + 100, left : left + 128], frame)
    assert mosaic.coverage.max() > 250 and np.count_nonzero(mosaic.coverage) < 1.05 * 100 * 128


def test_patches_add_up_to_the_canvas(cpu):
    (_, live, patches, canvas), wholes = watched_spiral(cpu), 0
    for result, (patch, again) in zip(live, patches, strict=True):
        if patch.whole:
            shown, wholes = np.zeros((*patch.canvas_shape, 3), np.uint8), wholes + 1
        else:
            assert max(patch.image.shape) < 1.2 * SIZE
        shown[patch.top : patch.top + len(patch.image), patch.left : patch.left + patch.image.shape[1]] = patch.image
        x, y, _ = np.rint(patch.canvas_from_map @ [*result.outline.mean(axis=0), 1]).astype(int)
        assert shown[y, x].any() and again is None
    np.testing.assert_array_equal(shown, canvas)
    assert 1 < wholes < 10


@pytest.mark.parametrize("tracking", ["keyframes", "chain"])
def test_a_large_map_is_drawn_smaller(cpu, tracking):
    mosaicker = Mosaicker(device=cpu, max_canvas=256, tracking=tracking, model="similarity", correct_lighting=False)
    for frame in pan(20, step=(15, 0), start=(20, 200)):
        mosaicker.add(frame)
        assert max(mosaicker.changes().canvas_shape) <= 256
    result = mosaicker.finish()
    (mosaic,) = result.maps
    assert max(mosaic.coverage.shape) <= 256 and "1/2 of the frames' resolution" in result.warnings[-1]
    truth = cv2.warpPerspective(picture()[200:, 20:], mosaic.poses[0], mosaic.coverage.shape[::-1])
    assert abs(truth.astype(int) - mosaic.image)[mosaic.coverage > 20].mean() < 4


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_jumble_of_frames_keeps_every_promise(cpu, preset):
    rng, frames = np.random.default_rng(0), spiral()[1]
    makers = [
        lambda frame: frame,
        lambda frame: frame[::-1],
        lambda frame: rng.integers(0, 256, frame.shape, np.uint8),
        lambda frame: cv2.resize(frame, (211, 97)),
        lambda frame: np.zeros((70, 90), np.uint16),
        lambda frame: cv2.warpPerspective(frame, np.array([[1, 0, 0], [0, 1, 0], [-0.006, 0, 1]]), (SIZE, SIZE)),
    ]
    jumble = [makers[rng.choice(6, p=[0.6] + [0.08] * 5)](frames[index]) for index in range(40)]
    live, result = run(jumble, cpu, preset=preset, sift_contrast=0.02)
    placed = sum(each.placed.astype(int) for each in result.maps)
    assert placed.tolist() == [status not in (Status.LOST, Status.BLANK) for status in result.statuses]
    assert [each.index for each in live] == list(range(40)) and placed.sum() > 15
    assert all(max(each.coverage.shape) < 5 * SIZE for each in result.maps)


def test_results_repeat_after_a_reset_and_on_threads(cpu):
    frames, mosaicker = spiral()[1][:28], Mosaicker(device=cpu)
    mosaicker.add(frames[20])
    mosaicker.reset()
    with ThreadPoolExecutor(2) as pool:
        other = pool.submit(run, frames, cpu)
        for frame in frames:
            pool.submit(mosaicker.add, frame).result()
    assert mosaicker.frames == 28
    assert_same(mosaicker.finish(), other.result()[1])


@pytest.mark.gpu
def test_results_repeat_on_a_gpu(cuda):
    video, frames = spiral()
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: run(frames, cuda)[1], range(6))
    assert video.errors(first.maps[0].poses).max() < 0.3
    for other in others:
        assert_same(first, other)


def test_a_cancelled_finish_loses_nothing(cpu):
    def cancel(fraction, message):
        if message == "Drawing the mosaic":
            raise Cancelled

    frames, mosaicker, fractions = pan(12), Mosaicker(device=cpu), []
    for frame in frames:
        mosaicker.add(frame)
    with pytest.raises(Cancelled):
        mosaicker.finish(cancel)
    assert_same(mosaicker.finish(lambda fraction, _: fractions.append(fraction)), run(frames, cpu)[1])
    assert fractions == sorted(fractions) and fractions[-1] <= 1
    assert mosaicker.add(frames[-2]).status == Status.TRACKED


def test_a_dropped_mosaicker_leaves_nothing_behind(cpu):
    gc.collect()
    before, mosaicker = set(threading.enumerate()), Mosaicker(device=cpu)
    for frame in pan(8):
        mosaicker.add(frame)
    atlas = weakref.ref(mosaicker._tracker._atlas)
    (worker,) = (thread for thread in set(threading.enumerate()) - before if "mosaic" in thread.name)
    del mosaicker
    worker.join(30)
    assert atlas() is None and not worker.is_alive()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (np.zeros((80, 80), np.float32), "uint8 or uint16, not float32"),
        (np.zeros((3, 80, 80), np.uint8), "channels last"),
        (np.zeros((80, 20), np.uint8), "not 20x80"),
        (np.broadcast_to(np.uint8(0), (90000, 90000)), "not 90000x90000"),
        (None, "not object"),
    ],
)
def test_a_bad_frame_is_refused_and_not_counted(cpu, frame, message):
    mosaicker = Mosaicker(device=cpu)
    with pytest.raises(InputError, match=message):
        mosaicker.add(frame)
    assert mosaicker.add(pan(1)[0]).index == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.zeros((SIZE, SIZE))}, "mask is empty"),
        ({"mask": np.ones((90, 100))}, "mask is 100x90, but the frames are 160x160"),
        ({"mask": np.eye(SIZE)}, "too thin"),
        ({"camera_matrix": np.eye(3)}, "needs both"),
        ({"camera_matrix": np.eye(3), "distortion": [0, 0, 0]}, "not 3"),
        ({"camera_matrix": [[99, 0, 0], [0, 99, 0], [80, 80, 1]], "distortion": np.zeros(5)}, "must be \\[\\[fx"),
        ({"camera_matrix": [[900, 0, 960], [0, 900, 540], [0, 0, 1]], "distortion": np.zeros(5)}, "principal point"),
        ({"preset": "fast"}, "preset must be one of default, paper"),
        ({"preset": "paper", "parameters": MosaicParameters()}, "not both"),
        ({"max_canvas": 10**6}, "between 256 and 16384"),
        ({"spacing": 1}, "no parameter 'spacing'"),
    ],
)
def test_bad_options_name_their_cause(cpu, options, message):
    with pytest.raises(InputError, match=message):
        Mosaicker(device=cpu, **options).add(pan(1)[0])


@pytest.mark.parametrize("option", [{"keyframe_spacing": 0.05}, {"min_correlation": 0.99}])
def test_a_parameter_changes_the_result(cpu, option):
    frames = spiral()[1][:8]
    assert not np.array_equal(run(frames, cpu)[1].maps[0].poses, run(frames, cpu, **option)[1].maps[0].poses)


def test_a_parameter_that_a_chain_does_not_read_gets_a_warning(cpu):
    _, result = run(pan(3), cpu, preset="paper", loop_closure=False, sift_contrast=0.03)
    assert result.warnings == ("loop_closure has no effect with tracking chain",)
