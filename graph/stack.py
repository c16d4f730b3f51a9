"""A graph as plain matrices with a ReLU between each two, for the SDP and Yin's bounds."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from graph.activations import Relu
from graph.builder import NotCertifiable
from graph.maps import Arrays
from graph.nodes import Graph, Linear

_ENTRIES_AT_ONCE, _MOST_ENTRIES = 2**21, 2**29


class Affine(NamedTuple):
    """`matrix @ v + bias`. The matrix is a NumPy array, or a sparse one for a convolution."""

    matrix: Any
    bias: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.matrix.T + self.bias

    @property
    def dense(self) -> np.ndarray:
        return self.matrix.toarray() if sparse.issparse(self.matrix) else self.matrix


Stack = list[Affine]


def is_stack(graph: Graph) -> bool:
    is_chain = all(getattr(node, "source", -1) == i for i, node in enumerate(graph.nodes[1:]))
    return is_chain and all(graph.nodes[i].function == Relu() for i in graph.activations)


def stack_of(graph: Graph) -> Stack:
    if not is_stack(graph):
        raise NotCertifiable(
            "Yin's bounds are about affine layers with a plain ReLU between each two."
        )
    ends = itertools.pairwise([0, *graph.activations, len(graph.nodes)])
    return [_merged(graph.nodes[start].size, graph.nodes[start + 1 : end]) for start, end in ends]


def run_stack(stack: Stack, x: np.ndarray) -> np.ndarray:
    rows = stack[0](x.reshape(len(x), -1).astype(np.float64))
    for layer in stack[1:]:
        rows = layer(np.maximum(rows, 0))
    return rows


def _merged(inputs: int, nodes: tuple[Linear, ...]) -> Affine:
    bias = np.zeros((1, inputs))
    for node in nodes:
        bias = node.map.forward(bias, Arrays) + (0 if node.bias is None else node.bias)
    if bias.size * inputs > _MOST_ENTRIES:
        raise NotCertifiable("A layer is too large to be written as a matrix.")
    step, blocks = max(_ENTRIES_AT_ONCE // max([inputs, *(n.size for n in nodes)]), 1), []
    for start in range(0, bias.size, step):
        rows = np.eye(min(step, bias.size - start), bias.size, start)
        for node in reversed(nodes):
            rows = node.map.backward(rows)
        blocks.append(sparse.csr_array(rows))
    matrix = sparse.vstack(blocks, format="csr")
    return Affine(matrix.toarray() if 4 * matrix.nnz > bias.size * inputs else matrix, bias[0])
