import collections

import onnx


def onnx_op_counts(path):
    """How often each op type stands in the file, loop bodies included."""

    def counts(graph):
        inner = (counts(a.g) for node in graph.node for a in node.attribute if a.HasField("g"))
        return sum(inner, collections.Counter(node.op_type for node in graph.node))

    return counts(onnx.load(path).graph)
