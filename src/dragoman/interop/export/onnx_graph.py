"""A small builder of ONNX graphs, in which a value is a name and any other argument is a constant."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from dragoman.extras import import_extra

_OPSET, _FILE_VERSION = 17, 8
_END = 2**62

Shape = Sequence[int | str]


class Graph:
    """An operator is a method: `graph.Add(x, 1.0)`."""

    def __init__(self) -> None:
        self._onnx = import_extra("onnx", "--format onnx")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def __getattr__(self, operator: str) -> Callable[..., str]:
        return partial(self._node, operator)

    def input(self, name: str, shape: Shape, dtype: type = np.float32) -> str:
        self._inputs.append(self._described(name, shape, dtype))
        return name

    def output(self, name: str, value: str, shape: Shape, dtype: type = np.float32) -> None:
        self._nodes.append(self._onnx.helper.make_node("Identity", [value], [name]))
        self._outputs.append(self._described(name, shape, dtype))

    def size(self, value: str, axis: int) -> str:
        return self.Gather(self.Shape(value), axis)

    def span(self, value: str, axis: int, start: int | str, stop: int | str = _END) -> str:
        return self.Slice(value, *(self.Reshape(end, [1]) for end in (start, stop)), [axis])

    def floats(self, value: str) -> str:
        return self.Cast(value, to=self._onnx.TensorProto.FLOAT)

    def model(self) -> Any:
        helper = self._onnx.helper
        graph = helper.make_graph(self._nodes, "dragoman", self._inputs, self._outputs, self._constants)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_FILE_VERSION
        )

    def _node(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        inputs = [
            each if isinstance(each, str) else self._constant(each) for each in arguments if each is not None
        ]
        name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _constant(self, value: Any) -> str:
        array = np.asarray(value.detach().numpy() if isinstance(value, Tensor) else value)
        array = array.astype({"f": np.float32, "b": bool}.get(array.dtype.kind, np.int64))
        name = f"constant_{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def _described(self, name: str, shape: Shape, dtype: type) -> Any:
        helper = self._onnx.helper
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), list(shape)
        )
