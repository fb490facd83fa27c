"""Random graphs on an image of open height and width. Each step keeps the rank and 4 channels."""

import numpy as np
from onnx import helper, numpy_helper

LAST = 2**62


class Graph:
    """`g.Op(x, 1, [2, 3], axis=0)` adds a node. Plain numbers are int64 or float32 constants."""

    def __init__(self, random):
        self.random, self.nodes, self.stored = random, [], []

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            results = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(op, map(self.name, inputs), results, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def name(self, given):
        if isinstance(given, str):
            return given
        array = np.asarray(given)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.stored.append(numpy_helper.from_array(array, f"c{len(self.stored)}"))
        return self.stored[-1].name

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def weights(self, *shape):
        return self.random.normal(0, 0.4, shape)

    def size(self, x, axis):
        return self.Gather(self.Shape(x), [axis])

    def shape(self, *sizes):
        return self.Concat(*(n if isinstance(n, str) else [n] for n in sizes), axis=0)

    def window(self, dilated=True):
        kernel = [self.pick(1, 2, 3) for _ in "hw"]
        found = {"kernel_shape": kernel, "strides": [self.pick(1, 1, 2, 3) for _ in "hw"]}
        if self.pick(0, 0, 1):
            return found | {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        found |= {"dilations": [self.pick(1, 1, 2) for _ in "hw"]} if dilated else {}
        return found | {"pads": [int(self.random.integers(size)) for size in kernel * 2]}

    def model(self, inputs, outputs):
        given = [helper.make_tensor_value_info(name, 1, dims) for name, dims in inputs.items()]
        ends = [helper.make_tensor_value_info(self.Identity(name), 1, None) for name in outputs]
        live, read = [], {end.name for end in ends}
        for node in reversed(self.nodes):
            if not read.isdisjoint(node.output):
                live.insert(0, node)
                read.update(node.input)
        graph = helper.make_graph(live, "drawn", given, ends, self.stored)
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])


def convolved(g, x, axis):
    window = g.window()
    op, group = g.pick("Conv", "Conv", "ConvTranspose"), g.pick(1, 2)
    weights = g.weights(4, 4 // group, *window["kernel_shape"])
    return getattr(g, op)(x, weights, g.weights(4), group=group, **window)


def pooled(g, x, axis):
    op = g.pick("MaxPool", "AveragePool", "AveragePool", "LpPool")
    window = g.window(dilated=op == "MaxPool") | {"ceil_mode": g.pick(0, 1)}
    window |= {"count_include_pad": g.pick(0, 1)} if op == "AveragePool" else {}
    return getattr(g, op)(x, **window)


def padded(g, x, axis):
    mode, pads = g.pick("constant", "constant", "edge", "reflect", "wrap"), [0] * 8
    to_a_multiple = g.Mod(g.Neg(g.size(x, axis)), [3])
    ends = [0, 1, 2, to_a_multiple, *[-1] * (mode == "constant")]
    pads[axis], pads[axis + 4] = g.pick(*ends), g.pick(*ends)
    return g.Pad(x, g.shape(*pads), 0.5, mode=mode)


def sliced(g, x, axis):
    n = g.size(x, axis)
    edges = [0], [1], [-1], [-3], [4], g.Div(n, [2]), g.Sub(n, [2]), g.Neg(g.Div(n, [3]))
    step = g.pick(1, 1, 1, 2, -1, -2)
    start, end = g.pick(*edges), g.pick(*edges, *[[LAST * np.sign(step)]] * 8)
    return g.Slice(x, start, end, [axis], [step])


def resized(g, x, axis):
    scales = [1.0, 1.0, g.pick(1.0, 2.0, 3.0), g.pick(2.0, 2.0, 1.5, 0.5)]
    wanted = g.shape(g.size(x, 0), 4, g.Mul(g.size(x, 2), [2]), g.pick(g.size("x", 3), 5))
    return g.Resize(
        x,
        "",
        *g.pick([scales], ["", wanted]),
        mode=g.pick("nearest", "linear", "cubic"),
        nearest_mode=g.pick("floor", "round_prefer_ceil"),
        coordinate_transformation_mode=g.pick("asymmetric", "half_pixel", "align_corners"),
    )


def reduced(g, x, axis):
    op = g.pick("Mean", "Mean", "Sum", "Max", "Min", "L2", "LogSumExp")
    whole = getattr(g, f"Reduce{op}")(x, g.pick([axis], [2, 3], [0, axis]))
    return g.Sub(x, g.pick(whole, whole, g.GlobalAveragePool(x), g.GlobalMaxPool(x)))


def normalised(g, x, axis):
    def by_instance(x, channels):
        return g.InstanceNormalization(x, g.weights(channels), g.weights(channels), epsilon=0.01)

    if g.pick(0, 1):
        return by_instance(x, 4)
    return g.Reshape(by_instance(g.Reshape(x, [0, 2, -1]), 2), g.Shape(x))


def attended(g, x, axis):
    keys = g.pick(x, g.Concat(g.Slice(x, [0], [2], [2]), g.Tanh(x), axis=2))
    scores = g.MatMul(x, g.Transpose(keys, perm=[0, 1, 3, 2]))
    if g.pick(0, 1):
        ones = g.ConstantOfShape(g.Shape(scores), value=numpy_helper.from_array(np.float32([-1e9])))
        scores = g.Add(scores, g.Trilu(ones, 1))
    return g.MatMul(g.Softmax(scores), keys)


def recurred(g, x, axis):
    op, direction = g.pick("LSTM", "GRU", "RNN"), g.pick("forward", "reverse", "bidirectional")
    ways, rows = 1 + (direction == "bidirectional"), {"LSTM": 16, "GRU": 12, "RNN": 4}[op]
    steps = g.Reshape(g.Transpose(x, perm=[3, 0, 2, 1]), [0, -1, 4])
    weights = g.weights(ways, rows, 4), g.weights(ways, rows, 4), g.weights(ways, 2 * rows)
    y, h = getattr(g, op)(steps, *weights, outputs=2, direction=direction, hidden_size=4)
    y = g.ReduceSum(g.Add(y, h) if g.pick(0, 1) else y, [1], keepdims=0)
    y = g.Reshape(y, g.shape(g.size(x, 3), g.size(x, 0), g.size(x, 2), 4))
    return g.Transpose(y, perm=[1, 3, 2, 0])


def reshaped(g, x, axis):
    batch, height, width = (g.size(x, index) for index in (0, 2, 3))
    forms = (1, -1), (-1, 2), (width, height), (g.Mul(height, width), 1), (2, -1), (-1, width)
    return g.Reshape(x, g.shape(batch, 4, *g.pick(*forms)))


def counted(g, x, axis):
    n = g.Squeeze(g.size(x, axis))
    places = g.Cast(g.pick(g.Range(0, n, 1), g.Range(n, g.Add(n, n), 1), g.Range(n, 0, -1)), to=1)
    places = g.pick(places, g.Range(0.0, g.Cast(n, to=1), 1.0), g.Sqrt(g.Cast(g.Size(x), to=1)))
    return g.Add(x, g.Sin(g.Reshape(places, [-1, 1][: 4 - axis])))


def gathered(g, x, axis):
    n = g.Squeeze(g.size(x, axis))
    places = (
        [-1],
        [0, 1],
        g.Range(0, n, 2),
        g.Range(g.Sub(n, 1), -1, -1),
        g.Div(g.size(x, axis), [2]),
    )
    return g.Gather(x, g.pick(*places), axis=axis)


def joined(g, x, axis):
    other = g.pick(x, g.Relu(x), g.Slice(x, [-1], [LAST], [axis]), "x", "y")
    return g.Concat(*g.pick([x, other], [other, x]), axis=axis)


def others(g, x, axis):
    return g.pick(
        lambda: g.Transpose(x, perm=[0, 1, 3, 2]),
        lambda: g.pick(g.Softmax, g.LogSoftmax)(x, axis=axis),
        lambda: g.CumSum(x, axis, reverse=g.pick(0, 1), exclusive=g.pick(0, 1)),
        lambda: g.Add(x, g.pick("x", "y")),
        lambda: g.Div(x, g.ReduceL2(x, [1])),  # NaN where the filler is 0
        lambda: g.Mul(x, g.Sigmoid(x)),
        lambda: g.Tile(x, [1, 1, g.pick(1, 2), g.pick(1, 2)]),
        lambda: g.Expand(g.ReduceMean(x, [axis]), g.Shape(g.pick("x", x))),
        lambda: g.Split(x, axis=axis, num_outputs=2, outputs=2)[g.pick(0, 1)],
        lambda: g.DepthToSpace(g.Concat(x, x, x, g.Neg(x), axis=1), blocksize=2),
        lambda: g.Slice(g.SpaceToDepth(x, blocksize=2), [1], [16], [1], [4]),
        lambda: g.TopK(x, g.Min(g.size(x, axis), [3]), axis=axis, outputs=2)[0],
        lambda: g.Einsum(x, g.Tanh(x), equation="bcij,bckj->bcik"),
        lambda: g.Add(x, g.Cast(g.ArgMax(g.pick("x", "y"), axis=axis), to=1)),
    )()


STEPS = [
    *(convolved, convolved, pooled, padded, sliced, resized, reduced, normalised, attended),
    *(recurred, reshaped, counted, gathered, joined, others, others, others),
]


def drawn(random):
    """A model, its bounds, and the dimensions of its inputs."""
    g = Graph(random)
    batch, height = g.pick(1, 1, "batch"), g.pick("height", "height", 4)
    inputs = {"x": [batch, 4, height, "width"], "y": [batch, 4, height, g.pick("width", "extra")]}
    tensors = ["x"]
    for _ in range(g.pick(1, 2, 2, 3, 4)):
        tensors.append(g.pick(*STEPS)(g, tensors[-1], g.pick(2, 3, 3)))
    names = dict.fromkeys(d for dims in inputs.values() for d in dims if isinstance(d, str))
    bounds = {name: 2 if name == "batch" else int(random.integers(6, 12)) for name in names}
    return g.model(inputs, dict.fromkeys([tensors[-1], g.pick(*tensors[1:])])), bounds, inputs
