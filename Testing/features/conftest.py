import pytest

from Testing.features.scenes import Bench


@pytest.fixture
def bench(device):
    with Bench(device) as bench:
        yield bench


@pytest.fixture
def cuda_bench(cuda):
    with Bench(cuda) as bench:
        yield bench
