"""Which of PyTorch's operators the compiler takes."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from eyrie import _native

_CONTROL = "cond while_loop scan map_impl wrap_with_set_grad_enabled wrap_with_autocast".split()


@functools.cache
def _table() -> frozenset[str]:
    return frozenset([*_native.list_aten_operators(), *(f"higher_order.{x}" for x in _CONTROL)])


def name_of(target: Any) -> str:
    """Such as "aten.add.Tensor", "aten.relu" or "_operator.mul"."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removesuffix(".default")
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', target)}"


def is_known(target: Any) -> bool:
    return target is operator.getitem or name_of(target) in _table()


def attribute_of(node: Node) -> Any:
    """What a get_attr node stands for."""
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def calls_within(node: Node) -> Iterator[Node]:
    """The node, if it is a call, and all the calls in any graphs that it takes."""
    if node.op != "call_function":
        return
    yield node
    for source in node.all_input_nodes:
        if source.op == "get_attr" and isinstance(body := attribute_of(source), GraphModule):
            for inner in body.graph.nodes:
                yield from calls_within(inner)


def unknown_targets(nodes: Any) -> list[Any]:
    targets = dict.fromkeys(call.target for node in nodes for call in calls_within(node))
    return [target for target in targets if not is_known(target)]


def is_random(target: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
