"""Reads from a traced step's graph how a value depends on the batch.

The step is traced with an unknown batch size, so a tensor whose first dimension is unknown has a row for each sample.
"""

from __future__ import annotations

from typing import Any, Container, Iterable, Iterator

import tensorflow as tf


def is_per_sample(tensor: Any) -> bool:
    return bool(tensor.shape.rank != 0 and tensor.shape[0] is None)


def pieces(vector: Any) -> list[Any]:
    """The vectors that were joined to make this one."""
    if vector.op.type in ("Identity", "Cast"):
        return pieces(vector.op.inputs[0])
    if vector.op.type == "ConcatV2":
        return [piece for joined in list(vector.op.inputs)[:-1] for piece in pieces(joined)]
    return [vector]


def is_width(tensor: Any) -> bool:
    """Whether this is taken from a shape, and leaves out the number of rows."""
    op = tensor.op
    if op.type not in ("StridedSlice", "Unpack") or op.inputs[0].op.type != "Shape":
        return False
    if op.type == "Unpack":
        return bool(tensor.value_index)
    start = tf.get_static_value(op.inputs[1])
    return start is not None and bool(start[0])


def depends_on(
    tensor: Any,
    sources: Container[Any],
    barriers: Container[Any],
    through_widths: bool = True,
    through_captures: bool = False,
) -> bool:
    """Whether a path leads from one of `sources` to `tensor`, other than through `barriers` or a collective op."""
    waiting, seen = [tensor], set()
    while waiting:
        tensor = waiting.pop()
        if tensor.ref() in sources:
            return True
        if through_captures and tensor.op.type == "Placeholder" and tensor.ref() not in barriers:
            # In a `cond` or a loop, it may stand for a tensor from outside.
            captures = getattr(tensor.graph, "captures", ())
            waiting.extend(outer for outer, inner in captures if inner is tensor and tf.is_symbolic_tensor(outer))
        if not through_widths and is_width(tensor):
            continue
        if tensor.ref() not in barriers and tensor.op not in seen and not tensor.op.type.startswith("Collective"):
            seen.add(tensor.op)
            waiting.extend(tensor.op.inputs)
    return False


def _ops_before(tensors: Iterable[Any], barriers: Container[Any]) -> Iterator[Any]:
    waiting, seen = list(tensors), set()
    while waiting:
        tensor = waiting.pop()
        if tensor.ref() not in barriers and tensor.op not in seen:
            seen.add(tensor.op)
            waiting.extend(tensor.op.inputs)
            yield tensor.op


def scalings(tensors: Iterable[Any], barriers: Container[Any] = ()) -> Iterator[Any]:
    """The multiplications and divisions that lead to these tensors, other than through `barriers`."""
    return (op for op in _ops_before(tensors, barriers) if op.type in ("Mul", "RealDiv", "DivNoNan"))


def clipped(tensors: Iterable[Any], barriers: Container[Any]) -> Iterator[Any]:
    """What is bounded, or has its norm taken, on the way to these tensors."""
    for op in _ops_before(tensors, barriers):
        is_square = op.type == "Mul" and op.inputs[0] is op.inputs[1]
        if is_square or op.type in ("Minimum", "Maximum", "ClipByValue", "L2Loss", "Square", "Abs", "Sign"):
            yield from op.inputs


def is_divided_by(tensor: Any, number: int) -> bool:
    """Whether a scalar or vector that leads to `tensor` is divided by this constant, or a divisor multiplied by it."""
    ops = (op for op in scalings([tensor]) if op.outputs[0].shape.rank in (0, 1))
    factors = (tf.get_static_value(source) for op in ops for source in op.inputs if source.shape.rank == 0)
    return any(abs(f - g) < 1e-6 for f in factors if f is not None for g in (number, 1 / number))


def is_function_of(tensor: Any, known: set[Any], handles: Container[Any]) -> bool:
    """Whether it follows from `known`, constants and the variables with those handles, with no random draw.

    If so, the tensors on the way are added to `known`.
    """
    waiting, seen = [tensor], set()
    while waiting:
        tensor = waiting.pop()
        op = tensor.op
        if tensor.ref() in known or op in seen or (op.type == "ReadVariableOp" and op.inputs[0].ref() in handles):
            continue
        if op.type == "Placeholder" or "Stateless" in op.type or op._is_stateful:
            return False
        seen.add(op)
        waiting.extend(op.inputs)
    known.update(output.ref() for op in seen for output in op.outputs)
    return True
