"""Time a frame, host frame in to mosaic updated, beside the paper's pipeline in OpenCV.

`python -m Testing.benchmarks.mosaic FRAMES` shows whether time and memory stay flat over a long video.
"""

import itertools
import resource
import sys
import time

import cv2
import numpy as np

from medkernels.device import select_device
from medkernels.mosaic import Mosaicker, Status
from medkernels.mosaic.phantom import PhantomVideo, phantom_video
from Testing.benchmarks.features import FRAMES, TRIALS, frames
from Testing.benchmarks.timing import Row, host_ms
from Testing.features.scenes import Bench
from Testing.mosaic.recorded import in_vivo, read_rgb

SIZE = 470


def run(device, data):
    for shape, count in FRAMES.items():
        yield from paper_speed(device, shape, count)
    video = phantom_video(600, SIZE, turns=2.5, picture=read_rgb(data / "fetoscopy/placenta.png") if data else None)
    yield from default_speed(device, "spiral", list(render(video)))
    if data:
        yield from default_speed(device, "in vivo", in_vivo(data)[0])


def render(video):
    """A phantom's frames, much faster than it makes them itself."""
    noise = np.random.default_rng(0).normal(0, 2.5, (SIZE + 64, SIZE, 3)).astype(np.int8)
    shading = np.dstack([np.rint(200 * video.shading * video.mask).astype(np.uint8)] * 3)
    for index, pose in enumerate(video.poses):
        frame = cv2.warpPerspective(video.picture, pose, (SIZE, SIZE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        frame = cv2.add(frame, noise[index % 64 :][:SIZE], dtype=cv2.CV_8U)
        yield cv2.multiply(frame, shading, scale=(1 + 0.1 * np.sin(index / 11)) / 200)


def add_ms(mosaicker, frame):
    start = time.perf_counter()
    mosaicker.add(frame)
    return 1000 * (time.perf_counter() - start)


def timed_run(mosaicker, video):
    times = np.array([add_ms(mosaicker, frame) for frame in video])
    mosaicker.finish()
    return times


def default_speed(device, name, video):
    mosaicker = Mosaicker(device=device)
    timed_run(mosaicker, [*video[:40], video[0][::-1], video[0]])
    mosaicker.reset()
    times = timed_run(mosaicker, video)
    work = f"Defaults, {SIZE}x{SIZE}, {name}"
    yield Row(f"{work}, median", np.median(times), note=f"the first frame takes {times[0]:.0f} ms")
    yield Row(f"{work}, 99th percentile", np.percentile(times[1:], 99), note=f"worst {times[1:].max():.1f} ms")
    yield Row(f"{work}, rate", 1000 / times.mean(), "frames/s")
    yield Row(f"{work}, final adjustment and redraw", host_ms(mosaicker.finish, repeats=3, warm_ups=0))


def paper_speed(device, shape, count):
    with Bench(device) as bench:
        greys, contrast = frames(bench, shape, count)
    pair = [np.dstack([grey.astype(np.uint8)] * 3) for grey in greys]
    mosaicker, video = Mosaicker(device=device, preset="paper", sift_contrast=contrast), itertools.cycle(pair)
    repeats, warm_ups = (101, 20) if device.kind == "cuda" else (5, 2)
    work = f"Preset paper, {shape[1]}x{shape[0]} RGB, host frame to mosaic"
    yield Row(work, host_ms(lambda: mosaicker.add(next(video)), repeats, warm_ups), note=f"about {count} features")
    assert set(mosaicker.finish().statuses) == {Status.TRACKED}
    yield Row(work, host_ms(opencv_pipeline(pair, contrast), repeats=3), by="OpenCV", note="upsamples")
    if device.kind == "cuda":
        with device.stream() as stream:
            upload = host_ms(lambda: (stream.upload(next(video)), stream.synchronize()), repeats, warm_ups)
        yield Row(work, upload, by="floor", note="the upload alone")


def opencv_pipeline(pair, contrast):
    sift, canvas = cv2.SIFT_create(contrastThreshold=contrast), pair[0].copy()
    known, known_descriptors = sift.detectAndCompute(pair[0], None)

    def add():
        found, descriptors = sift.detectAndCompute(pair[1], None)
        candidates = cv2.BFMatcher().knnMatch(descriptors, known_descriptors, 2)
        pairs = np.array(
            [(found[a.queryIdx].pt, known[a.trainIdx].pt) for a, b in candidates if a.distance < 0.8 * b.distance]
        )
        matrix, _ = cv2.findHomography(pairs[:, 0], pairs[:, 1], cv2.RANSAC, maxIters=TRIALS)
        cv2.warpPerspective(pair[1], matrix, canvas.shape[1::-1], canvas, borderMode=cv2.BORDER_TRANSPARENT)

    return add


def wander(count):
    """A path over one placenta that never repeats, with roll and zoom, at up to ten pixels a frame."""
    base, t = phantom_video(1, SIZE), np.arange(count)
    roll, zoom = 0.8 * np.sin(t / 410), 1 + 0.1 * np.sin(t / 173)
    poses = np.tile(np.eye(3), (count, 1, 1))
    poses[:, :2, :2] = (zoom * np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])).transpose(
        2, 0, 1
    )
    centres = len(base.picture) * (0.5 + 0.33 * np.sin(t[:, None] / [79, 79 * 2**0.5]))
    poses[:, :2, 2] = centres - poses[:, :2, :2].sum(axis=2) * SIZE / 2
    return PhantomVideo(base.picture, poses, base.mask, base.shading, 0)


def long_run(device, count):
    video, mosaicker = wander(count), Mosaicker(device=device)
    stream = render(video)
    print("| Frames | Median, ms | 99th percentile, ms | Worst, ms | Keyframes | Peak host, MB | Peak device, MB |")
    print("|---|---|---|---|---|---|---|")
    while times := [add_ms(mosaicker, frame) for frame in itertools.islice(stream, -(-count // 9))]:
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        queues = mosaicker._backend, mosaicker._tracker._atlas._upkeep._backend
        resident = sum(queue.stream.peak_bytes for queue in queues if device.kind == "cuda") / 1e6
        spread = " | ".join(f"{value:.2f}" for value in np.percentile(times, [50, 99, 100]))
        keyframes = len(mosaicker._tracker._graph.keyframes)
        print(f"| {mosaicker.frames} | {spread} | {keyframes} | {host:.0f} | {resident:.0f} |", flush=True)
    errors = video.errors(mosaicker.finish().maps[0].poses)
    print(f"{device}: {np.isfinite(errors).mean():.2%} placed")
    print(f"Mean error {np.nanmean(errors):.2f} px, worst {np.nanmax(errors):.2f} px")


if __name__ == "__main__":
    long_run(select_device(), int(sys.argv[1]))
