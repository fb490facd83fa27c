import pytest


def pytest_addoption(parser):
    parser.addoption("--examples", type=int, default=12, help="drawn nodes for each pattern")
    parser.addoption("--seed", type=int, default=0, help="seed of the property-based tests")


@pytest.fixture
def drawing(request):
    return {name: request.config.getoption(name) for name in ("examples", "seed")}
