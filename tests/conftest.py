import importlib.util

import pytest

from decompose.runtime.toolchain import Toolchain

EXAMPLES, DEEP_EXAMPLES = 12, 96


def pytest_addoption(parser):
    parser.addoption("--examples", type=int, help="drawn nodes for each pattern and operator")
    parser.addoption("--seed", type=int, default=0, help="seed of the property-based tests")
    parser.addoption("--deep", action="store_true", help="only those tests, with more whole graphs")


def pytest_collection_modifyitems(config, items):
    if config.getoption("deep"):
        items[:] = [item for item in items if "drawing" in item.fixturenames]


@pytest.fixture
def drawing(request):
    option = request.config.getoption
    # For the thousand pairs of a pattern and an operator, the new seed is what finds more.
    whole_graphs = request.path.parent.name not in ("patterns", "formats")
    examples = option("examples") or (
        DEEP_EXAMPLES if option("deep") and whole_graphs else EXAMPLES
    )
    return {"examples": examples, "seed": option("seed")}


@pytest.fixture(scope="module")
def htp():
    """Qualcomm's emulator."""
    if importlib.util.find_spec("onnxruntime_qnn") is None:
        pytest.skip("onnxruntime-qnn is not installed")
    with Toolchain("htp", timeout=60) as toolchain:
        yield toolchain
