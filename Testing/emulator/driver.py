"""Stands in for `medkernels.device.driver.Driver`. Work runs at once, or when its graph is launched."""

import ctypes
import functools
import hashlib
import itertools
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

from medkernels.device import cache, source
from medkernels.device.driver import compile_error
from medkernels.device.libcuda import Card, Limits, OutOfMemory
from medkernels.errors import DeviceError

HERE = Path(__file__).parent
FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-w", "-fno-strict-aliasing", "-fwrapv", "-U_FORTIFY_SOURCE"]
FLAGS += ["-fno-ivopts"]  # or else g++ 12 can drop a call that only writes shared memory
# Each kernel's library keeps its symbols to itself, and finds those of fibers.cpp when it loads.
LINKING = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-Wl,-Bsymbolic"]
DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+(?:__align__\(\d+\)\s+)?([\w ]+?)\s+(\w+)\s*\[\s*\]\s*;")
POISON = 0xFF
ONE_GRID_AT_A_TIME = threading.Lock()


def build(text, name, *flags):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")
        command = [os.environ.get("CXX", "c++"), *FLAGS, *flags, "-x", "c++", "-", "-o", library]
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        if result.returncode:
            raise compile_error(name, result.stderr)
        return library.read_bytes()


def load(binary, mode=ctypes.RTLD_LOCAL):
    # The loader knows a library by its path and inode, so the file has to stay.
    with tempfile.NamedTemporaryFile(dir=scratch().name, suffix=".so", delete=False) as file:
        file.write(binary)
    return ctypes.CDLL(file.name, mode)


@functools.cache
def scratch():
    return tempfile.TemporaryDirectory()


@functools.cache
def fibers():
    text = (HERE / "fibers.cpp").read_text()
    library = load(cache.cached("fibers", text, lambda: build(text, "fibers.cpp", "-O2")), ctypes.RTLD_GLOBAL)
    library.run_grid.restype = ctypes.c_char_p
    return library


class EmulatedDriver:
    """A small Pascal card, which is strict about its context."""

    name = "the emulator"

    def __init__(self, total_memory=2 << 30):
        self.card = Card("Emulated GPU", 13000, Limits(61, 2, 48 << 10, total_memory))
        self.header = (HERE / "cuda.h").read_text()
        self.compiler = "emulator " + hashlib.sha256(f"{FLAGS}{self.header}".encode()).hexdigest()
        self.allocations = {}
        self.handles = itertools.count(3)
        self.events, self.graphs, self.capturing = {}, {}, {}
        self.thread = threading.local()

    def push(self):
        self.thread.depth = getattr(self.thread, "depth", 0) + 1

    def pop(self):
        self.thread.depth -= 1

    def need_context(self):
        assert getattr(self.thread, "depth", 0) > 0, "GPU work outside `with stream:`"

    def compile(self, text, name):
        entries = "".join(
            f"EXPORTED void run_{kernel}(const char* args) {{ emulator::call({kernel}, args); }}\n"
            f"EXPORTED int bytes_{kernel}() {{ return emulator::argument_bytes({kernel}); }}\n"
            for kernel in source.signatures(text)
        )
        body = DYNAMIC_SHARED.sub(r"static \1* const \2 = (\1*)emulator::dynamic_shared;", text)
        header = self.header.replace("#pragma once", "")
        binary = build(header + body + entries, name, "-fvisibility=hidden", *LINKING)
        # `Testing.compile_kernels` gives the texts that built here to NVIDIA's compiler.
        if folder := os.environ.get("MEDKERNELS_KERNEL_SOURCES"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            Path(folder, f"{hashlib.sha256(text.encode()).hexdigest()[:12]}-{name}").write_text(text)
        return binary

    def load(self, binary, names):
        self.need_context()
        fibers()
        library = load(binary)
        return {name: (name, library[f"run_{name}"], library[f"bytes_{name}"]()) for name in names}

    def new_stream(self):
        return next(self.handles)

    def prepare(self, kernel, grid, block, shared, stream, args):
        name, entry, expected = kernel
        assert len(args) == expected, f"{name} takes {expected} bytes of arguments, not {len(args)}"
        assert expected <= 4096, f"{name} takes more than CUDA's 4 KB of arguments"
        shape = (ctypes.c_uint * 6)(*grid, *block)

        def run():
            with ONE_GRID_AT_A_TIME:
                if fault := fibers().run_grid(entry, args, shape, shared):
                    raise DeviceError(f"{name} failed: {fault.decode()}")

        return lambda: self.enqueue(stream, run)

    def enqueue(self, stream, work):
        self.need_context()
        if stream in self.capturing:
            self.capturing[stream].append(work)
        else:
            work()

    def allocate(self, nbytes, pinned):
        self.need_context()
        if not pinned and nbytes > self.free_memory():
            raise OutOfMemory("the GPU is out of memory")
        memory = np.full(nbytes + 256, POISON, np.uint8)
        pointer = -(-memory.ctypes.data // 256) * 256
        self.allocations[pointer] = memory, 0 if pinned else nbytes
        return pointer

    def free(self, pointer, pinned):
        del self.allocations[pointer]

    def free_memory(self):
        return self.card.limits.total_memory - sum(nbytes for _, nbytes in list(self.allocations.values()))

    def copy(self, target, origin, nbytes, stream):
        self.enqueue(stream, lambda: ctypes.memmove(target, origin, nbytes))

    def fill(self, pointer, word, width, count, stream):
        pattern = word.to_bytes(width, "little")
        self.enqueue(stream, lambda: ctypes.memmove(pointer, pattern * count, width * count))

    def synchronize(self, stream):
        self.need_context()
        assert stream not in self.capturing, "a graph cannot wait for the GPU"

    def new_event(self):
        self.need_context()
        return next(self.handles)

    def record_event(self, event, stream):
        self.events[event] = time.perf_counter(), self.capturing.get(stream)

    def wait_for_event(self, event, stream):
        # Waiting for a captured event draws a stream into that capture.
        if stream is not None and (graph := self.events[event][1]) is not None:
            self.capturing[stream] = graph

    def ms_between(self, start, stop):
        return 1000 * (self.events[stop][0] - self.events[start][0])

    def destroy_event(self, event):
        del self.events[event]

    def new_graph(self, enqueue, stream):
        work = self.capturing[stream] = []
        try:
            enqueue()
        finally:
            for joined in [key for key, graph in list(self.capturing.items()) if graph is work]:
                del self.capturing[joined]
        self.graphs[handle := next(self.handles)] = work
        return handle

    def launch_graph(self, graph, stream):
        assert stream not in self.capturing, "a graph cannot launch a graph"
        for work in self.graphs[graph]:
            self.enqueue(stream, work)

    def destroy_graph(self, graph):
        del self.graphs[graph]
