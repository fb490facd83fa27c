import pytest

EXAMPLES, DEEP_EXAMPLES = 12, 48


def pytest_addoption(parser):
    parser.addoption("--examples", type=int, help="drawn nodes for each pattern and operator")
    parser.addoption("--seed", type=int, default=0, help="seed of the property-based tests")
    parser.addoption("--deep", action="store_true", help="only those tests, with more examples")


def pytest_collection_modifyitems(config, items):
    if config.getoption("deep"):
        items[:] = [item for item in items if "drawing" in item.fixturenames]


@pytest.fixture
def drawing(request):
    option = request.config.getoption
    examples = option("examples") or (DEEP_EXAMPLES if option("deep") else EXAMPLES)
    return {"examples": examples, "seed": option("seed")}
