"""Any graph with `max_sizes` is refused, or equal at every size at which the original runs."""

import numpy as np
import pytest
from models import old_kernels_fail
from sized_graphs import drawn

import decompose
from decompose.runtime.session import ONNXRUNTIME, RunFailure, Session

SIZES = 14  # for each graph


def session_of(model):
    """In a child process, since onnxruntime crashes on some empty tensors."""
    return Session(ONNXRUNTIME, model.SerializeToString())


def samples(random, bounds, inputs):
    for trial in range(SIZES):
        sizes = {name: int(random.integers(1, most + 1)) for name, most in bounds.items()}
        sizes = sizes if trial else bounds
        sizes = sizes | {"extra": sizes["width"]} if trial % 2 and "extra" in sizes else sizes
        if all(sizes[name] <= bounds[name] for name in bounds):
            shapes = {name: [sizes.get(dim, dim) for dim in dims] for name, dims in inputs.items()}
            yield sizes, {name: np.float32(random.normal(size=s)) for name, s in shapes.items()}


def check_graph(random):
    """Returns at how many sizes it was compared."""
    model, bounds, inputs = drawn(random)
    target = random.choice(["snpe-htp", "snpe", "rknn", "core"])
    print(target, bounds, *(node.op_type for node in model.graph.node))
    try:
        original = session_of(model)
        fitted = decompose.rewrite(model, target, max_sizes=bounds, verify=False)
    except (decompose.DecomposeError, RunFailure) as refusal:
        print(refusal)
        return 0
    session, compared = session_of(fitted), 0

    def with_rubbish(padded):
        for name, array in feeds.items():
            rubbish = random.choice(np.float32([3e38, -3e38, 7, 0]), padded[name].shape)
            rubbish[tuple(map(slice, array.shape))] = array
            padded[name] = rubbish
        return session.run(padded)

    runner = decompose.Runner(fitted, execute=with_rubbish)
    for sizes, feeds in samples(random, bounds, inputs):
        try:
            wanted = original.run(feeds)
        except RunFailure:
            continue
        if not all(want.size and np.isfinite(want).all() for want in wanted):
            continue
        if not runner.interface.accepts([sizes[name] for name in bounds]):
            assert is_beyond_the_standard(model, feeds), sizes
            continue
        for got, want in zip(runner.run(None, feeds), wanted, strict=True):
            assert got.shape == want.shape, sizes
            limit = 2e-4 * max(np.abs(want).max(), 1)
            np.testing.assert_allclose(got, want, rtol=0, atol=limit, err_msg=str(sizes))
        compared += 1
    return compared


def is_beyond_the_standard(model, feeds):
    """onnxruntime gives a window for an image that is smaller, and works on some that are empty."""
    probe = type(model).FromString(model.SerializeToString())
    names = ["x", *(name for node in model.graph.node for name in node.output)]
    del probe.graph.output[:]
    for name in names:
        probe.graph.output.add(name=name)
    arrays = dict(zip(names, session_of(probe).run(feeds)))
    windows = (
        node for node in model.graph.node if "Pool" in node.op_type or "Conv" in node.op_type
    )
    small = any(min(arrays[node.input[0]].shape[2:]) < 5 for node in windows)
    return small or not all(array.size for array in arrays.values())


@pytest.mark.filterwarnings("ignore::decompose.DecomposeWarning")
@old_kernels_fail
def test_a_random_graph_is_refused_or_equal(drawing):
    count = drawing["examples"] * 5
    compared = [check_graph(np.random.default_rng([drawing["seed"], n])) for n in range(count)]
    assert np.count_nonzero(compared) > 0.6 * count
