"""Fixtures for every test. Nothing here needs a GPU, a network or a data set."""

import os
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "agg")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for tests that import onnxruntime themselves
CHECKOUT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets: SAR_TOPO_TEST_DATA, or shared/data beside the checkout."""
    folder = Path(os.getenv("SAR_TOPO_TEST_DATA", CHECKOUT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real data; set SAR_TOPO_TEST_DATA to run this test")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    """Keep tests out of the user's cache, data and runs."""
    top = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_CACHE_HOME", "SAR_TOPO_DATA", "SAR_TOPO_RUNS"):
            patch.setenv(name, str(top / name.lower()))
        yield
