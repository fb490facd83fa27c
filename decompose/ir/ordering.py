"""Putting nodes in running order, and naming what makes that impossible."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import onnx

from decompose.errors import DecomposeError


def in_running_order(
    nodes: Sequence[onnx.NodeProto], is_defined: Callable[[str], bool]
) -> Iterator[tuple[onnx.NodeProto, list[str]]]:
    """Each node with its inputs. The caller defines its outputs before asking for the next."""
    for position, node in enumerate(nodes):
        inputs = node.input[:]
        if not all(map(is_defined, names_read(node) if node.attribute else filter(None, inputs))):
            yield from ((n, n.input[:]) for n in _sorted(list(nodes[position:]), is_defined))
            return
        yield node, inputs


def names_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its bodies take from outside."""
    names = [name for name in node.input if name]
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            body = attribute.g
            own = {info.name for info in body.input} | {tensor.name for tensor in body.initializer}
            own |= {name for inner in body.node for name in inner.output}
            own |= {sparse.values.name for sparse in body.sparse_initializer}
            read = [name for inner in body.node for name in names_read(inner)]
            names += [name for name in (*read, *(o.name for o in body.output)) if name not in own]
    return names


def _sorted(nodes: list[onnx.NodeProto], is_defined: Callable[[str], bool]) -> list[onnx.NodeProto]:
    import networkx

    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs: networkx.DiGraph[int] = networkx.DiGraph()
    needs.add_nodes_from(range(len(nodes)))
    for index, node in enumerate(nodes):
        for name in names_read(node):
            if name in producers:
                needs.add_edge(producers[name], index)
            elif not is_defined(name):
                raise DecomposeError(f"{_label(node)} reads {name!r}, which nothing produces")
    if not networkx.is_directed_acyclic_graph(needs):
        member = nodes[networkx.find_cycle(needs)[0][0]]
        raise DecomposeError(f"the graph has a cycle through {_label(member)}")
    return [nodes[index] for index in networkx.lexicographical_topological_sort(needs)]


def _label(node: onnx.NodeProto) -> str:
    return f"{node.op_type} {node.name or next(iter(node.output), '')!r}"
