"""Walking an ONNX graph, whose nodes are in the order in which they run."""

from collections.abc import Iterable, Iterator, Set

from onnx import GraphProto, NodeProto


def upstream(
    graph: GraphProto, names: Iterable[str], given: Set[str] = frozenset()
) -> list[NodeProto]:
    """The nodes that the values `names` are computed by, if the values `given` need not be."""
    needed, nodes = set(names) - given, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed |= set(reads(node)) - given
            nodes.append(node)
    return nodes[::-1]


def downstream(graph: GraphProto, operators: Set[str]) -> set[str]:
    """The values that any of the `operators` give, and all that are computed from those."""
    names: set[str] = set()
    for node in graph.node:
        if node.op_type in operators or names.intersection(reads(node)):
            names.update(filter(None, node.output))
    return names


def reads(node: NodeProto) -> Iterator[str]:
    """The values that a node reads, itself or in the body of an `If` or a `Loop`."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from reads(inner)


def keep_only(graph: GraphProto, nodes: list[NodeProto]) -> None:
    """Drop the graph's other nodes, and the weights that only they read."""
    read = {name for node in nodes for name in reads(node)}
    weights = [value for value in graph.initializer if value.name in read]
    for field in ("node", "initializer", "value_info"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    graph.initializer.extend(weights)
