"""Splits a graph of ATen operators into the parts that Eyrie compiles and those left to PyTorch.

A compiled part is a pure function from tensors to new tensors. PyTorch keeps what is not: random
numbers, which must come from its generator, numbers and sizes that depend on data, and the views
that leave a compiled part, which must share memory with their bases. It also keeps any operator
that the compiler lacks, and arithmetic on the inputs' sizes, which is quickest in Python.

Each node gets the earliest stage that its inputs allow. PyTorch runs the even stages, and each odd
stage is one compiled part, so a graph with none of the above has just one.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from eyrie._torch_operators import attribute_of, calls_within, is_random, name_of, unknown_targets

Part = Callable[..., Sequence[Any]]


def _has_no_dropout(node: Node) -> bool:
    """Attention is marked as random whatever its dropout is."""
    schema: Any = getattr(node.target, "_schema")  # noqa: B009
    names = [argument.name for argument in schema.arguments]
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    return "dropout_p" in names and given.get("dropout_p", 0) == 0


def _is_random(node: Node) -> bool:
    return any(is_random(call.target) and not _has_no_dropout(call) for call in calls_within(node))


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return (
        bool(getattr(node.target, "is_view", False)) or name_of(node.target) == "aten._unsafe_view"
    )


def _nodes_for_torch(graph: Graph) -> set[Node]:
    varying: set[Node] = set()  # numbers, and tensors with sizes, that depend on data
    kept: set[Node] = set()
    for node in graph.nodes:
        value = node.meta.get("val")
        reads_varying = any(source in varying for source in node.all_input_nodes)
        is_number = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
        if node.op == "call_function" and (
            name_of(node.target) == "aten._local_scalar_dense"
            or (is_number and reads_varying)
            or (value is not None and has_free_unbacked_symbols(value))
        ):
            varying.add(node)
        if (
            node.op != "call_function"
            or node in varying
            or reads_varying
            or not node.users  # it is there for its effect, as an assertion is
            or _is_random(node)
            or unknown_targets([node])
            or "_strided" in name_of(node.target)  # a compiled part's tensors are dense
            or (is_number and kept.issuperset(node.all_input_nodes))
            or (node.target is operator.getitem and node.all_input_nodes[0] in kept)
        ):
            kept.add(node)
    return kept


def _repeat_views_in_torch(graph: Graph, kept: set[Node]) -> None:
    """Gives PyTorch its own copy of each chain of views that it reads."""

    @functools.cache
    def in_torch(node: Node) -> Node:
        if node in kept or not _is_view(node):
            return node
        sources = {source: in_torch(source) for source in node.all_input_nodes}
        with graph.inserting_before(node):
            kept.add(copy := graph.node_copy(node, sources.__getitem__))
        return copy

    for reader in [node for node in graph.nodes if node in kept]:
        for source in reader.all_input_nodes:
            reader.replace_input_with(source, in_torch(source))
    for node in reversed(graph.nodes):
        if node not in kept and not node.users:
            graph.erase_node(node)


def _stages(graph: Graph, kept: set[Node]) -> list[list[Node]]:
    stage_of: dict[Node, int] = {}
    latest_random = 0  # draws keep their order
    for node in graph.nodes:
        stage = max((stage_of[source] for source in node.all_input_nodes), default=0)
        if draws := _is_random(node):
            stage = max(stage, latest_random)
        if node.op == "output":
            stage = max(stage_of.values(), default=0)
        stage_of[node] = stage + (stage % 2 == (node in kept))
        if draws:
            latest_random = stage_of[node]
    stages: list[list[Node]] = [[] for _ in range(max(stage_of.values()) + 1)]
    for node, stage in stage_of.items():
        stages[stage].append(node)
    return stages


def _extract(
    whole: GraphModule, nodes: list[Node], weights: set[Node]
) -> tuple[GraphModule, list[Node], list[Node]]:
    """The nodes as a module, with the nodes that it reads and those that others read."""
    graph, members = Graph(), set(nodes)
    sources = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in members)
    bodies = [x for x in sources if x.op == "get_attr" and isinstance(attribute_of(x), GraphModule)]
    inputs = [source for source in sources if source not in bodies]
    copies = {source: graph.placeholder(source.name) for source in inputs}
    for source in inputs:
        copies[source].meta = {**source.meta, "is_weight": source in weights}
        if source.op == "get_attr":
            copies[source].meta = {"val": attribute_of(source), "is_weight": True}
    for node in [*bodies, *nodes]:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    outputs = [node for node in nodes if not members.issuperset(node.users)]
    graph.output([copies[node] for node in outputs])
    return GraphModule(whole, graph), inputs, outputs


def partition(
    whole: GraphModule, weights: set[Node], compile_part: Callable[[GraphModule], Part]
) -> GraphModule:
    """An equivalent module, which calls what `compile_part` gives for each part.

    The `meta` of a part's placeholders says whether each `is_weight`.
    """
    kept = _nodes_for_torch(whole.graph)
    _repeat_views_in_torch(whole.graph, kept)
    graph = Graph()
    copies: dict[Node, Node] = {}
    for stage, nodes in enumerate(_stages(whole.graph, kept)):
        if stage % 2 == 0:
            for node in nodes:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        elif nodes:
            part, inputs, outputs = _extract(whole, nodes, weights)
            call = graph.call_function(compile_part(part), tuple(copies[node] for node in inputs))
            for index, node in enumerate(outputs):
                copies[node] = graph.call_function(operator.getitem, (call, index))
    return GraphModule(whole, graph)
