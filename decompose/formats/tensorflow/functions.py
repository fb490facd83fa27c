"""Inlining a graph's functions. If, Case and While take the form of Switch and Merge nodes."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Sequence

from decompose.formats.tensorflow import signatures
from decompose.formats.tensorflow.edges import Edge, edge
from decompose.formats.tensorflow.protos import BOOL, INT32, NodeDef, Proto, copy_of
from decompose.ir.naming import Namespace

COMPILED = "_was_compiled"  # marks a convolution in a layout that it ran in thanks to XLA


class _Opaque(Exception):
    """The node stays as it is, and is refused by name."""


class Inliner:
    """`nodes` is the graph without its calls. The first result of a call keeps the call's name."""

    def __init__(self, nodes: Sequence[Proto], library: Proto, keep: Iterable[str] = ()) -> None:
        self.nodes: list[Proto] = []
        self.inlined: collections.Counter[str] = collections.Counter()
        self.moved: dict[Edge, str] = {}  # the later results, which now have nodes of their own
        self.made: set[str] = set()  # the nodes that are in no function of the user's
        self._functions = {function.signature.name: function for function in library.function}
        self._names = Namespace(node.name for node in nodes)
        self._open: list[str] = []
        kept = set(keep)
        for node in nodes:
            if node.name in kept:
                self.nodes.append(node)
            else:
                self._place(node)
        self.nodes = [self._rewired(node) for node in self.nodes] if self.moved else self.nodes

    def _rewired(self, node: Proto) -> Proto:
        inputs = [self.moved.get(edge(name), name) for name in node.input]
        if inputs != node.input:
            node = copy_of(node)
            node.input[:] = inputs
        return node

    def _place(self, node: Proto) -> None:
        before = len(self.nodes)
        with contextlib.suppress(_Opaque):
            if opened := self._opened(node):
                self._stand_in(node, *opened)
                self.inlined[node.op] += 1
                return
        self.nodes[before:] = [node]

    def _opened(self, node: Proto) -> tuple[list[tuple[str, int]], list[str]] | None:
        """Each result with its type, and the control inputs that tell when the node has run."""
        inputs = [name for name in node.input if not name.startswith("^")]
        after = node.input[len(inputs) :]
        if node.op == "IdentityN":
            return list(zip(inputs, _types(node, "T"))), after
        if node.op in self._functions:
            return self._call(node.op, node.attr, node.name, inputs, after)
        if node.op in signatures.CALLS:
            return self._call(*_function(node, "f"), node.name, inputs, after)
        if node.op in signatures.LOOPS:
            return self._loop(node, inputs, after)
        if node.op in signatures.BRANCHES:
            return self._branches(node, inputs, after)
        return None

    def _stand_in(self, node: Proto, results: list[tuple[str, int]], after: list[str]) -> None:
        if not results:
            self.nodes.append(NodeDef(name=node.name, op="NoOp", input=after))
        for index, (result, code) in enumerate(results):
            name = self._names.fresh(f"{node.name}/output_{index}") if index else node.name
            self.nodes.append(_typed(name, "Identity", [result, *after], code))
            if index:
                self.moved[node.name, index] = name

    def _emit(self, stem: str, op: str, inputs: Sequence[str], code: int = 0, **more: int) -> Proto:
        self.nodes.append(node := _typed(self._names.fresh(stem), op, inputs, code))
        self.made.add(node.name)
        for name, number in more.items():
            node.attr[name].i = number
        return node

    def _call(
        self, name: str, given: Proto, scope: str, inputs: Sequence[str], after: Sequence[str]
    ) -> tuple[list[tuple[str, int]], list[str]]:
        function = self._functions.get(name)
        if function is None or name in self._open:
            raise _Opaque
        signature = function.signature
        if len(inputs) != len(signature.input_arg):
            raise _Opaque
        arguments = {
            arg.name: self._emit(f"{scope}/{arg.name}", "Identity", [x], _type(arg, given)).name
            for arg, x in zip(signature.input_arg, inputs)
        }
        # In a loop or a branch, a node without inputs must wait for the call to be reached.
        reached = [*(f"^{argument}" for argument in arguments.values()), *after]
        start = [f"^{self._emit(f'{scope}/start', 'NoOp', reached).name}"] if reached else []
        names = {n.name: self._names.fresh(f"{scope}/{n.name}") for n in function.node_def}
        ops = {node.name: node.op for node in function.node_def}

        def outside(reference: str) -> str:
            if reference.startswith("^"):
                return f"^{outside(reference[1:])}"
            source, *port = reference.split(":")
            if source not in names and source not in arguments:
                raise _Opaque
            if len(port) < 2:
                return arguments.get(source) or names[source]
            if source not in names or not port[1].isdecimal():
                raise _Opaque
            index = self._first_port(ops[source], port[0]) + int(port[1])
            return f"{names[source]}:{index}" if index else names[source]

        self._open.append(name)
        try:
            for inner in function.node_def:
                node = _specialised(inner, given)
                node.name, node.input[:] = names[inner.name], [*map(outside, inner.input)]
                node.input.extend(start if all(x.startswith("^") for x in inner.input) else ())
                if "_XlaMustCompile" in function.attr and _convolves_channels_first(node):
                    node.attr[COMPILED].b = True
                self._place(node)
        finally:
            self._open.pop()
        returned = ((function.ret.get(arg.name, ""), arg) for arg in signature.output_arg)
        results = [(outside(reference), _type(arg, given)) for reference, arg in returned]
        effects = sorted(f"^{outside(effect)}" for effect in function.control_ret.values())
        return results, [*start, *effects]

    def _first_port(self, op: str, result: str) -> int:
        """Inside a function, results go by their names and not by their numbers."""
        if op in self._functions:
            listed = [arg.name for arg in self._functions[op].signature.output_arg]
        else:
            listed = signatures.result_names(op, result)
        if result not in listed:
            raise _Opaque
        return listed.index(result)

    def _loop(
        self, node: Proto, inputs: Sequence[str], after: Sequence[str]
    ) -> tuple[list[tuple[str, int]], list[str]]:
        scope, codes = node.name, _types(node, "T")
        merges = []
        for x, code in zip(inputs, codes):
            enter = self._emit(f"{scope}/Enter", "Enter", [x, *after], code, parallel_iterations=1)
            enter.attr["frame_name"].s, enter.attr["is_constant"].b = scope.encode(), False
            merges.append(self._emit(f"{scope}/Merge", "Merge", [enter.name], code, N=2))
        carried = [merge.name for merge in merges]
        flags, tested = self._call(*_function(node, "cond"), f"{scope}/cond", carried, [])
        if [code for _, code in flags] != [BOOL]:
            raise _Opaque
        going = self._emit(f"{scope}/LoopCond", "LoopCond", [flags[0][0], *tested]).name
        switches = [
            self._emit(f"{scope}/Switch", "Switch", [x, going], code).name
            for x, code in zip(carried, codes)
        ]
        taken = [f"{switch}:1" for switch in switches]
        results, done = self._call(*_function(node, "body"), f"{scope}/body", taken, [])
        if not len(results) == len(merges) == len(inputs):
            raise _Opaque
        for merge, (x, code) in zip(merges, results):
            again = self._emit(f"{scope}/NextIteration", "NextIteration", [x, *done], code)
            merge.input.append(again.name)
        exits = [self._emit(f"{scope}/Exit", "Exit", [x], code) for x, code in zip(switches, codes)]
        return [(last.name, code) for last, code in zip(exits, codes)], []

    def _branches(
        self, node: Proto, inputs: Sequence[str], after: Sequence[str]
    ) -> tuple[list[tuple[str, int]], list[str]]:
        if not inputs:
            raise _Opaque
        scope, (choice, *operands) = node.name, inputs
        if "branches" in node.attr:
            functions = [(f.name, f.attr) for f in node.attr["branches"].list.func]
            op, kind, ports = "_SwitchN", INT32, {"num_outs": len(functions)}
        elif "Tcond" in node.attr and node.attr["Tcond"].type == BOOL:
            functions = [_function(node, "else_branch"), _function(node, "then_branch")]
            op, kind, ports = "Switch", BOOL, {}
        else:
            raise _Opaque
        pivot, *switches = (
            self._emit(f"{scope}/Switch", op, [x, choice, *after], code, **ports).name
            for x, code in zip([choice, *operands], [kind, *_types(node, "Tin")])
        )
        rows, ends = [], []
        for port, function in enumerate(functions):
            inner = f"{scope}/branch_{port}"
            start = self._emit(f"{inner}/taken", "Identity", [f"{pivot}:{port}"], kind).name
            taken = [f"{switch}:{port}" for switch in switches]
            results, done = self._call(*function, inner, taken, [f"^{start}"])
            rows.append([self._emit(f"{inner}/y", "Identity", [x, *done], t) for x, t in results])
            ends.append(self._emit(f"{inner}/done", "Identity", [start, *done], kind))
        if len({len(row) for row in rows}) != 1:
            raise _Opaque
        *merged, (end, _) = (self._merge(scope, column) for column in (*zip(*rows), ends))
        return merged, [f"^{end}"]

    def _merge(self, scope: str, column: Sequence[Proto]) -> tuple[str, int]:
        names, code = [node.name for node in column], column[0].attr["T"].type
        return self._emit(f"{scope}/Merge", "Merge", names, code, N=len(names)).name, code


def _typed(name: str, op: str, inputs: Sequence[str], code: int) -> Proto:
    node = NodeDef(name=name, op=op, input=inputs)
    if code:
        node.attr["T"].type = code
    return node


def _types(node: Proto, name: str) -> list[int]:
    if name not in node.attr:
        raise _Opaque
    return list(node.attr[name].list.type)


def _function(node: Proto, name: str) -> tuple[str, Proto]:
    if name not in node.attr:
        raise _Opaque
    return node.attr[name].func.name, node.attr[name].func.attr


def _type(argument: Proto, given: Proto) -> int:
    code = given[argument.type_attr].type if argument.type_attr in given else argument.type
    if not code or argument.number_attr:
        raise _Opaque
    return int(code)


def _convolves_channels_first(node: Proto) -> bool:
    layout = node.attr["data_format"].s if "data_format" in node.attr else b""
    return "Conv" in node.op and layout.startswith(b"NC")


def _specialised(inner: Proto, given: Proto) -> Proto:
    """A copy with the caller's attributes in the places that the function left open."""
    node = copy_of(inner)
    node.attr.pop("_class", None)
    for attribute in node.attr.values():
        if name := attribute.placeholder:
            if name not in given:
                raise _Opaque
            attribute.CopyFrom(given[name])
    return node
