"""Follows the batch's rows through a traced step, to tell sums from means, and to find where rows meet.

The step is traced with an unknown batch size. So the rows lie along an unknown dimension, though not along every one.
"""

from __future__ import annotations

from typing import Any, Container, Iterable, NamedTuple

import numpy as np
import tensorflow as tf

from .graphs import is_per_sample, is_width

_UNRELATED, _ROWLESS, _ROWS = range(3)
_MIXED = float("nan")

_REDUCTIONS = {"Sum", "Mean", "Prod", "Max", "Min", "All", "Any", "ArgMax", "ArgMin", "EuclideanNorm"}
_SIZES = {"Shape", "ShapeN", "Size", "Rank"}
_SUMS = {"Sum", "L2Loss", "EuclideanNorm", "UnsortedSegmentSum"}
_CONTRACTIONS = {"MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"}
_UNCHANGED = {"Identity", "Cast", "Neg", "Abs", "Relu", "StopGradient", "CheckNumerics", "EnsureShape", "ClipByValue"}
_UNCHANGED |= {"Reshape", "Squeeze", "ExpandDims", "Transpose", "BroadcastTo", "Tile"}
_UNCHANGED |= {"Sum", "UnsortedSegmentSum", "EuclideanNorm", "Mean", "Max", "Min"}
_PARTS = {"StridedSlice", "Slice", "Unpack", "GatherV2", "GatherNd"}
_TERMS = {"Add", "AddV2", "AddN", "Sub", "Pack", "ConcatV2", "Maximum", "Minimum"}
_POWERS = {"Sqrt": 0.5, "Square": 2.0, "L2Loss": 2.0, "Rsqrt": -0.5, "Reciprocal": -1.0}
_FILLED = {"ZerosLike", "OnesLike", "Fill"}
# For each op that works along an axis: the input that names it.
_ALONG_AXIS = {"Cumsum": 1, "Cumprod": 1, "CumulativeLogsumexp": 1, "ReverseV2": 1, "Roll": 2}
_ALONG_LAST = {"Softmax", "LogSoftmax", "TopKV2"}
# For each op that runs functions: the attributes that name them, and how many of its inputs they do not get.
_BODIES = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), (["f"], 0)),
    **dict.fromkeys(("If", "StatelessIf"), (["then_branch", "else_branch"], 1)),
    **dict.fromkeys(("While", "StatelessWhile"), (["body"], 0)),
}


class _Fact(NamedTuple):
    origin: int = _UNRELATED
    """`_ROWLESS` if it comes from the batch only through widths or reductions over the rows."""
    leads: bool = False
    """Whether the rows are certainly along the first dimension."""
    power: float = 0
    """The power of the batch size that each element grows with."""
    is_constant: bool = False
    met_at: int = 0
    """The id of the latest op, among those that lead to it, that combined rows with each other."""


def _unknown_axes(tensor: Any) -> list[int]:
    if tensor.shape.rank is None:
        return [] if tensor.dtype in (tf.variant, tf.resource) else [0]
    return [axis for axis, size in enumerate(tensor.shape) if size is None]


def _has_rows(tensor: Any, fact: _Fact) -> bool:
    return fact.origin == _ROWS and bool(_unknown_axes(tensor))


def _names_rows(axes: Any, tensor: Any, fact: _Fact) -> bool:
    """Whether `axes`, a static value, certainly includes the one along which the tensor has its rows."""
    unknown = [0] if fact.leads else _unknown_axes(tensor)
    if axes is None or not tensor.shape.rank or fact.origin != _ROWS or len(unknown) != 1:
        return False
    return unknown[0] in {int(axis) % tensor.shape.rank for axis in axes.reshape(-1)}


def _of_terms(terms: Iterable[_Fact]) -> float:
    """A constant may stand beside a sum as well as a mean."""
    powers = {term.power for term in terms if not term.is_constant} or {0}
    return powers.pop() if len(powers) == 1 else _MIXED


def _either(facts: list[_Fact]) -> _Fact:
    origin, met_at = max(fact.origin for fact in facts), max(fact.met_at for fact in facts)
    return _Fact(origin, all(fact.leads for fact in facts), _of_terms(facts), met_at=met_at)


def _uncast(tensor: Any) -> Any:
    while tensor.op.type in ("Cast", "Identity"):
        tensor = tensor.op.inputs[0]
    return tensor


def _body(op: Any, attribute: str) -> Any:
    graph = op.graph
    while graph is not None:
        function = graph._get_function(op.get_attr(attribute).name)
        if function is not None:
            return getattr(function, "graph", None)
        graph = getattr(graph, "outer_graph", None)
    return None


class Flow:
    """`means` holds the references of tensors that are known to be means, or to be equal on all replicas."""

    def __init__(self, means: Container[Any] = (), caller_id: int | None = None) -> None:
        self._means = means
        self._caller_id = caller_id
        """In a function, the id of the step's op that runs it."""
        self._facts: dict[Any, _Fact] = {}

    def add_rows(self, tensor: Any) -> None:
        """Note that this tensor holds the replica's part of the batch."""
        self._facts[tensor.ref()] = _Fact(_ROWS, is_per_sample(tensor))

    def growth(self, tensor: Any) -> float:
        """The power of the batch size that its total grows with: 0 for a mean, 1 for a sum, NaN for a mixture."""
        fact = self._of(tensor)
        return fact.power + _has_rows(tensor, fact)

    def crosses_rows(self, tensor: Any, since: int) -> bool:
        """Whether the ops after the one with that id make it anything but a function of each row alone."""
        fact = self._of(tensor)
        return fact.met_at > since or (fact.power != 0 and _has_rows(tensor, fact))

    def _known(self, tensor: Any) -> _Fact | None:
        return _Fact(_ROWLESS) if tensor.ref() in self._means else self._facts.get(tensor.ref())

    def _of(self, tensor: Any) -> _Fact:
        # Not recursive, since a network can be deeper than Python's stack.
        waiting = [tensor]
        while waiting:
            if self._known(waiting[-1]) is not None:
                waiting.pop()
                continue
            op = waiting[-1].op
            given = [self._known(source) for source in op.inputs]
            waiting.extend(source for source, fact in zip(op.inputs, given) if fact is None)
            if None not in given:
                results = _results(op, [fact for fact in given if fact is not None], self._caller_id or op._id)
                for output, fact in zip(op.outputs, results):
                    self._facts[output.ref()] = fact
        return self._known(tensor) or _Fact()


def _results(op: Any, given: list[_Fact], op_id: int) -> list[_Fact]:
    if op.type == "IdentityN":
        return given
    attributes, skipped = _BODIES.get(op.type, ([], 0))
    bodies = [_body(op, attribute) for attribute in attributes]
    if not bodies or not all(body is not None and len(body.outputs) >= len(op.outputs) for body in bodies):
        return [_result(op, output, given, op_id) for output in op.outputs]
    # A loop may not run at all.
    outcomes = [given] if op.type.endswith("While") else []
    for body in bodies:
        flow = Flow(caller_id=op_id)
        flow._facts.update(zip((argument.ref() for argument in body.inputs), given[skipped:]))
        outcomes.append([flow._of(output) for output in body.outputs])
    results = [_either(list(facts)) for facts in zip(*outcomes)]
    if op.type.endswith("While") and any(output.dtype == tf.variant for output in op.outputs):
        # In a `map_fn` or a scan, an element's unknown dimension need not be the rows.
        results = [fact._replace(met_at=max(f.met_at for f in given)) for fact in results]
    return results


def _result(op: Any, output: Any, given: list[_Fact], op_id: int) -> _Fact:
    reduces = _reduces_rows(op, output, given)
    origin = max((fact.origin for fact in given), default=_UNRELATED)
    if reduces or (origin == _ROWS and is_width(output) and not _power(op, output, given)):
        origin = _ROWLESS
    elif origin == _UNRELATED and is_per_sample(output):
        origin = _ROWS
    leads = origin == _ROWS and is_per_sample(output) and any(fact.leads for fact in given)
    if leads and op.type == "Einsum":
        terms, result = op.get_attr("equation").decode().split("->")
        leads = any(fact.leads and term[:1] == result[:1] for term, fact in zip(terms.split(","), given))
    if leads and op.type == "Transpose":
        order = tf.get_static_value(op.inputs[1])
        leads = order is not None and order[0] == 0
    power = _power(op, output, given)
    if reduces and (op.type in _SUMS or op.type in _CONTRACTIONS):
        power += 0.5 if op.type == "EuclideanNorm" else 1
    if op.type in _FILLED:
        is_constant = op.type != "Fill" or given[1].is_constant
    else:
        is_plain = op.type in _UNCHANGED or op.type in _TERMS or op.type in _POWERS or op.type in ("Mul", "RealDiv")
        is_constant = op.type == "Const" or (is_plain and all(fact.is_constant for fact in given))
    met_at = op_id if reduces or _relates_rows(op, output, given) else max((f.met_at for f in given), default=0)
    return _Fact(origin, leads, power, is_constant, met_at)


def _relates_rows(op: Any, output: Any, given: list[_Fact]) -> bool:
    """Whether it pairs, orders, shifts or accumulates rows."""
    if op.type in _ALONG_AXIS or op.type in _ALONG_LAST:
        axes = np.array(-1) if op.type in _ALONG_LAST else tf.get_static_value(op.inputs[_ALONG_AXIS[op.type]])
        return _names_rows(axes, op.inputs[0], given[0])
    if op.type == "StridedSlice" and given[0].leads:
        is_whole = op.get_attr("begin_mask") & op.get_attr("end_mask") & ~op.get_attr("shrink_axis_mask")
        steps = tf.get_static_value(op.inputs[3])
        is_skipped = (op.get_attr("ellipsis_mask") | op.get_attr("new_axis_mask")) & 1
        return not is_skipped and not (is_whole & 1 and steps is not None and steps[0] == 1)
    if op.type in ("RandomShuffle", "Unique", "UniqueWithCounts"):
        return _has_rows(op.inputs[0], given[0])
    counts = [len(_unknown_axes(source)) for source, fact in zip(op.inputs, given) if _has_rows(source, fact)]
    return len(counts) > 1 and set(counts) == {1} and len(_unknown_axes(output)) > 1


def _reduces_rows(op: Any, output: Any, given: list[_Fact]) -> bool:
    if op.type in _SIZES or output.dtype in (tf.variant, tf.resource):
        return False
    if op.type in _REDUCTIONS and _names_rows(tf.get_static_value(op.inputs[1]), op.inputs[0], given[0]):
        return True
    return not _unknown_axes(output) and any(map(_has_rows, op.inputs, given))


def _power(op: Any, output: Any, given: list[_Fact]) -> float:
    """Leaves out what a sum over the rows adds."""
    kind, powers = op.type, [fact.power for fact in given]
    # Which of these is the rows' is not known.
    if kind == "Shape" and not given[0].leads and len(_unknown_axes(op.inputs[0])) > 1:
        return 0
    if kind in ("Size", "Shape"):
        return _has_rows(op.inputs[0], given[0])
    if kind in _PARTS and _uncast(op.inputs[0]).op.type == "Shape":
        measured = _uncast(op.inputs[0]).op.inputs[0]
        index = output.value_index if kind == "Unpack" else tf.get_static_value(op.inputs[1])
        if index is None or not powers[0] or getattr(index, "size", 1) != 1:
            return 0
        index = int(index if kind == "Unpack" else index.item())
        return index in (_unknown_axes(measured)[0], _unknown_axes(measured)[0] - (measured.shape.rank or 0))
    if kind == "Prod" and output.shape.rank == 0 and not _unknown_axes(op.inputs[0]):
        # The size of a tensor, from its shape. Its widths make that a mixture.
        return bool(powers[0]) if _uncast(op.inputs[0]).dtype.is_integer else 0
    if kind in _UNCHANGED or (kind in _PARTS and output.dtype.is_floating):
        return powers[0]
    if kind in _POWERS:
        return powers[0] * _POWERS[kind]
    if kind == "Pow" and powers[0]:
        exponent = tf.get_static_value(op.inputs[1])
        return _MIXED if exponent is None or exponent.size != 1 else powers[0] * float(exponent.item())
    if kind in ("Mul", "MulNoNan") or kind in _CONTRACTIONS:
        return sum(powers)
    if kind in ("RealDiv", "Div", "DivNoNan"):
        return powers[0] - powers[1]
    if kind in ("Select", "SelectV2", "Fill"):
        return _of_terms(given[1:])
    return _of_terms(given) if kind in _TERMS else 0
