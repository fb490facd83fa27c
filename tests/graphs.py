"""Building small GraphDefs without TensorFlow, and running them with it."""

import numpy as np

from decompose.formats.tensorflow import tensors
from decompose.formats.tensorflow.protos import GraphDef, NodeDef

FLOAT, INT = np.dtype(np.float32), np.dtype(np.int32)


def node(name, op, *inputs, device="", **attributes):
    proto = NodeDef(name=name, op=op, input=inputs, device=device)
    for key, value in attributes.items():
        tensors.set_attribute(proto.attr[key], value)
    return proto


def placeholder(name, dims, dtype=FLOAT):
    proto = node(name, "Placeholder", dtype=np.dtype(dtype))
    tensors.set_dims(proto.attr["shape"].shape, dims)
    return proto


def const(name, value, dtype=None):
    tensors.store(np.asarray(value, dtype), proto := NodeDef(name=name))
    return proto


def graph_of(*nodes):
    return GraphDef(node=nodes)


def ops_of(graph):
    return {proto.op for proto in graph.node} - {"Const", "Identity", "Placeholder"}


def run(graph, outputs, feeds):
    return run_each(graph, outputs, [feeds])[0]


def run_each(graph, outputs, samples):
    import tensorflow.compat.v1 as tf

    config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), tf.Session(config=config) as session:
        tf.import_graph_def(tf.GraphDef.FromString(graph.SerializeToString()), name="")
        return [session.run(outputs, feeds) for feeds in samples]
