"""Commands as whole processes, with their files. Without the data, of phantoms.

Each floor is a process that only starts Python, imports NumPy, opens the device, and packs and unpacks as many bytes.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import medkernels
from medkernels.io import write_picture, write_volume
from medkernels.mosaic.phantom import phantom_video
from medkernels.registration.phantom import make_pair
from Testing.benchmarks.timing import Row, host_ms
from Testing.registration import cases

PAIRS = 20
FLOOR = """
import ctypes, os, sys
from concurrent.futures import ThreadPoolExecutor
kind, output, *inputs = sys.argv[1:]

def open_device():
    cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)

def read(path):
    content = numpy.fromfile(path, "u1")
    return igzip.decompress(content) if path.endswith(".gz") else cv2.imdecode(content, -1).tobytes()

pool = ThreadPoolExecutor(5)
device = pool.submit(open_device if kind == "cuda" else int)
import numpy
from isal import igzip, igzip_threaded
if inputs[0].endswith(".png"):
    import cv2
voxels = list(pool.map(read, inputs))[0]
device.result()
if output == "floats":
    voxels = numpy.frombuffer(voxels, "i2") * numpy.float32(1.001)
with open("floor.gz", "wb") as file:
    with igzip_threaded.open(file, "wb", threads=-1) as packed:
        packed.write(voxels)
    os.fsync(file.fileno())
os._exit(0)
"""


def run(device, data):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from measured(device.kind, folder, *write_inputs(folder, data))


def write_inputs(folder, data):
    """Returns the folder of frames, and the small pair's files."""
    large = cases.large(data) if data else make_pair((256, 256, 100))
    for side in "fixed", "moving":
        write_volume(folder / f"large_{side}.nii.gz", getattr(large, side))
    if data:
        return data / "fetoscopy/in_vivo/frames", [
            data / f"registration/liver19_1_6/{side}.nii.gz" for side in ("fixed", "moving")
        ]
    small = make_pair((152, 183, 27))
    for side in "fixed", "moving":
        write_volume(folder / f"{side}.nii.gz", getattr(small, side))
    (folder / "frames").mkdir()
    for number, frame in enumerate(phantom_video(50, 470, turns=1)):
        write_picture(folder / f"frames/{number}.png", frame)
    return folder / "frames", [folder / "fixed.nii.gz", folder / "moving.nii.gz"]


def measured(kind, folder, frames, small):
    repeats = 3 if kind == "cuda" else 1
    # Python's own compiled files are kept, as they are in an installed copy.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(medkernels.__file__).parents[1]), *sys.path])

    def seconds(*words, repeats=repeats, warm_ups=1, **variables):
        def once():
            (folder / "pairs-summary.csv").unlink(missing_ok=True)
            line = [sys.executable, *map(str, words)]
            subprocess.run(line, cwd=folder, env=environment | variables, check=True, stdout=subprocess.DEVNULL)

        return host_ms(once, repeats, warm_ups) / 1000

    def command(*words, **how):
        return seconds("-m", "medkernels", *words, "--device", kind, **how)

    yield Row("--help", seconds("-m", "medkernels", "--help"), "s")
    yield Row("--help", seconds("-c", "pass"), "s", "floor")
    large, outputs = ["large_fixed.nii.gz", "large_moving.nii.gz"], ["--transform", "t.h5", "--warped", "w.nii.gz"]
    for work, words, floor in (
        ("register, liver, transform and warped", ["register", *small, *outputs], ["same", *small]),
        ("register, large CT, .nii.gz in and out", ["register", *large, *outputs], ["same", *large]),
        ("filter, large CT to .nii.gz", ["filter", large[0], "--value", "v.nii.gz"], ["floats", large[0]]),
        ("mosaic, 50 frames", ["mosaic", frames, "--output", "m.png"], ["same", *sorted(frames.glob("*.png"))]),
    ):
        yield Row(work, command(*words), "s")
        yield Row(work, seconds("-c", FLOOR, kind, *floor, warm_ups=0), "s", "floor")
    count = PAIRS if kind == "cuda" else 3
    rows = [f"{small[0]},{small[1]},out/{number}.h5,out/{number}.nii.gz" for number in range(count)]
    (folder / "pairs.csv").write_text("\n".join(["fixed,moving,transform,warped", *rows]))
    whole = command("register", "--batch", "pairs.csv", repeats=1, warm_ups=0)
    yield Row(f"register --batch, {count} liver pairs", whole / count, "s", note="a pair, with files and start-up")
    empty = {name: str(folder / name) for name in ("MEDKERNELS_CACHE", "NUMBA_CACHE_DIR", "CUDA_CACHE_PATH")}
    for work in "demo, first run", "demo, second run":
        yield Row(work, command("demo", "demo", repeats=1, warm_ups=0, **empty), "s")
