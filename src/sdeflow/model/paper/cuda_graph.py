"""Replay of a function as a CUDA graph, which replaces its kernel launches from Python with one launch."""

from collections.abc import Callable

import torch
from torch import Tensor


class GraphedFunction:
    """Wraps a function of CUDA tensors that returns one tensor, with one graph for each combination of input shapes.

    The function must not synchronise with the host. Any other tensor that it uses must be modified only in place.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self.captures: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self.captures:
            # The first call is eager, to compile kernels and create cuBLAS handles. The capture executes nothing.
            output = self.function(*inputs)
            graph, static_inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self.captures[shapes] = graph, static_inputs, self.function(*static_inputs)
            return output
        graph, static_inputs, static_output = self.captures[shapes]
        for static_input, tensor in zip(static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        graph.replay()
        return static_output.clone()
