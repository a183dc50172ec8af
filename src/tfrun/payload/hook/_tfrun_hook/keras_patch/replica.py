"""One replica's part in a step of `fit` or `evaluate`. The patches to losses, metrics and layers act only within one.

The rule is that a replica computes as a single process would on its own rows, and that the replicas' losses and
gradients are averaged, each weighted by its share of the rows. That is exact for a mean over samples and for a
regularizer. Whatever else the patch meets, it converts to a value whose weighted average is right.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Iterable, Iterator

import tensorflow as tf
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

from . import graphs
from .flow import Flow

_thread = threading.local()


def current() -> Replica | None:
    replica: Replica | None = getattr(_thread, "replica", None)
    return None if replica is None or in_symbolic_scope() else replica


@contextlib.contextmanager
def acting_as(replica: Replica | None) -> Iterator[None]:
    before, _thread.replica = getattr(_thread, "replica", None), replica
    try:
        yield
    finally:
        _thread.replica = before


def is_one_process() -> bool:
    return getattr(_thread, "is_one_process", False)


@contextlib.contextmanager
def as_one_process() -> Iterator[None]:
    """For code that works on values of the whole batch, which every replica has. Nothing is scaled or reduced."""
    before, _thread.is_one_process = is_one_process(), True
    try:
        with acting_as(None):
            yield
    finally:
        _thread.is_one_process = before


def is_only_replica() -> bool:
    return getattr(_thread, "is_only_replica", False) and not is_one_process() and not in_symbolic_scope()


@contextlib.contextmanager
def as_only_replica() -> Iterator[None]:
    """With one replica in all, Keras's losses and metrics are right as they are. Only its optimizers need the patch."""
    _thread.is_only_replica = True
    try:
        yield
    finally:
        _thread.is_only_replica = False


def times(value: Any, factor: Any) -> Any:
    """The product, which is 0 where `factor` is 0. A replica with no rows may have computed NaN."""
    if value.dtype == tf.bfloat16:
        return tf.cast(times(tf.cast(value, tf.float32), factor), value.dtype)
    return tf.math.multiply_no_nan(value, tf.cast(factor, value.dtype))


def _inverse(value: Any) -> Any:
    return tf.math.divide_no_nan(tf.ones_like(value), value)


class Replica:
    def __init__(self, model: Any, data: Any, is_padding: Any, scales_own_loss: bool, has_own_step: bool) -> None:
        self.model, self.has_own_step = model, has_own_step
        self.graph = tf.compat.v1.get_default_graph()
        self.context = tf.distribute.get_replica_context()
        self.is_traced = not tf.executing_eagerly()
        self.scales_own_loss = scales_own_loss
        """Whether the script's step was written for tf.distribute, and so expects its gradients to be summed."""
        leaves = [leaf for leaf in tf.nest.flatten(data) if leaf is not None and leaf.shape.rank != 0]
        self.counts = tf.logical_not(is_padding)
        self.rows = times(tf.cast(tf.shape(leaves[0])[0], tf.float64), self.counts)
        self.share = tf.math.divide_no_nan(self.rows, self.context.all_reduce("SUM", self.rows))
        self.weight = tf.ones_like(self.share) if scales_own_loss else self.share
        """What this replica's gradients are multiplied by before they are summed."""
        self.is_vectorizing = False
        """Whether the code being traced will run once for each row, as under `jacobian` or `vectorized_map`."""
        self.counted_replicas = False
        """Whether the script has read `num_replicas_in_sync` in this step."""
        self.trial: Any = None
        """The innermost loss or metric function that is being tried on this replica's own rows."""
        self.added_losses: dict[int, list[Any]] = {}
        """By the id of the layer that added them."""
        self._inputs = {leaf.ref() for leaf in tf.nest.flatten(leaves, expand_composites=True)}
        self._means: set[Any] = set()
        self._common: set[Any] = set()
        self._combined: set[Any] = set()
        self._own_gradients: set[Any] = set()
        self.flow = Flow(self._means)
        for leaf in self._inputs if self.is_traced else ():
            self.flow.add_rows(leaf.deref())

    def mark_common(self, value: Any) -> Any:
        """Note that these tensors are equal on all replicas."""
        references = [leaf.ref() for leaf in tf.nest.flatten(value) if isinstance(leaf, tf.Tensor)]
        self._common.update(references)
        self._means.update(references)
        return value

    def is_common(self, tensor: Any) -> bool:
        return tensor.ref() in self._common

    def follow_from_common(self, values: list[Any]) -> list[bool]:
        """For each value, whether it is certainly equal on all replicas, like a combined gradient that was clipped."""
        if not (self.is_traced and self.has_own_step):
            return [False] * len(values)
        weights = {id(weight.value.handle) for weight in self.model.trainable_weights}
        handles = {inner.ref() for outer, inner in self.graph.captures if id(outer) in weights}
        known = set(self._common)

        def follows(value: Any) -> bool:
            parts = (value.values, value.indices) if isinstance(value, tf.IndexedSlices) else (value,)
            return all(tf.is_symbolic_tensor(part) and graphs.is_function_of(part, known, handles) for part in parts)

        return [follows(value) for value in values]

    def scales_by_own_rows(self, gradients: Iterable[Any]) -> bool:
        """Whether any comes from a gradient of the whole batch that is scaled by this replica's number of rows."""
        if not (self.is_traced and self.has_own_step):
            return False
        values = (each.values if isinstance(each, tf.IndexedSlices) else each for each in gradients)
        return any(
            factor.shape.rank == 0 and abs(self.growth(factor)) == 1 and self._is_from_combined(scaled)
            for op in graphs.scalings(filter(tf.is_symbolic_tensor, values), self._common | self._own_gradients)
            for scaled, factor in (op.inputs, op.inputs[::-1])
        )

    def clips_own_part(self, gradients: Iterable[Any], variables: Iterable[Any]) -> bool:
        """Whether any is clipped before the replicas' are combined. Each row's own gradient has another shape."""
        if self.scales_own_loss or not (self.is_traced and self.has_own_step):
            return False
        shapes = [variable.shape for variable in variables if len(variable.shape)]
        found = graphs.clipped(filter(tf.is_symbolic_tensor, gradients), self._common | self._own_gradients)
        of_rows = (each for each in found if each.shape in shapes and self.depends_on_rows(each))
        # A combined gradient depends on the rows too once a test of the loss has chosen it.
        return not all(graphs.depends_on(each, self._combined, self._common) for each in of_rows)

    def _is_from_combined(self, tensor: Any) -> bool:
        return graphs.depends_on(tensor, self._combined, self._common) and self.follow_from_common([tensor])[0]

    def mark_combined(self, gradients: Any) -> None:
        leaves = self.mark_common(tf.nest.flatten(gradients, expand_composites=True))
        self._combined.update(leaf.ref() for leaf in leaves if isinstance(leaf, tf.Tensor))

    def depends_on_rows(self, tensor: Any, besides: Iterable[Any] = ()) -> bool:
        skipped = {other.ref() for other in besides}
        return self.is_traced and graphs.depends_on(tensor, self._inputs - skipped, self._common | skipped)

    def would_differ(self, variable: Any, value: Any) -> bool:
        """Whether the value comes from this replica's rows. Gradients may be stored, for the optimizer to combine."""
        if not tf.is_symbolic_tensor(value):
            return False
        # What comes out of a loop that took gradients cannot be told from them.
        if not variable.trainable and any(ref.deref().graph is not self.graph for ref in self._own_gradients):
            return False
        barriers = self._common if variable.trainable else self._common | self._own_gradients
        return graphs.depends_on(value, self._inputs, barriers, through_captures=True)

    def mark_own_gradients(self, gradients: Any) -> Any:
        leaves = tf.nest.flatten(gradients, expand_composites=True)
        self._own_gradients.update(leaf.ref() for leaf in leaves if tf.is_symbolic_tensor(leaf))
        return gradients

    def varies_with_rows(self, tensor: Any) -> bool:
        """Like `depends_on_rows`, but not for a value that depends only on how wide they are."""
        return graphs.depends_on(tensor, self._inputs, self._common, through_widths=False)

    def is_per_sample(self, tensor: Any) -> bool:
        return graphs.is_per_sample(tensor) if self.is_traced else tensor.shape.rank != 0

    def growth(self, tensor: Any) -> float:
        return self.flow.growth(tensor) if self.is_traced else float(tensor.shape.rank != 0)

    def from_part(self, part: Any) -> Any:
        """This replica's loss, given its part of a sum over the replicas."""
        return self._mark_mean(times(part, _inverse(self.weight)))

    def from_mean(self, mean: Any) -> Any:
        """This replica's loss, given a mean over its rows or a value that does not depend on them."""
        return self._mark_mean(times(mean, self.share) if self.scales_own_loss else tf.identity(mean))

    def to_mean(self, loss: Any) -> Any:
        """The inverse of `from_mean`."""
        return self._mark_mean(times(loss, _inverse(self.share))) if self.scales_own_loss else loss

    def as_mean(self, value: Any) -> Any:
        """Convert a sum over this replica's rows so that its weighted average is the sum over all rows."""
        return self._mark_mean(times(value, _inverse(self.share))) if self.growth(value) == 1 else value

    def _mark_mean(self, tensor: Any) -> Any:
        self._means.add(tensor.ref())
        return tensor

    def sum(self, value: Any) -> Any:
        """The sum over the replicas. Its gradient allows for the weights that the replicas' gradients get later."""

        def summed(value: Any) -> Any:
            def gradient(upstream: Any) -> Any:
                return times(self.context.all_reduce("SUM", times(upstream, self.weight)), _inverse(self.weight))

            return self.context.all_reduce("SUM", value), gradient

        return self.mark_common(tf.custom_gradient(summed)(times(value, self.counts)))

    def gather(self, value: Any) -> Any:
        """All replicas' rows of each per-sample tensor in `value`, for a function that every replica then computes."""

        def of_leaf(leaf: Any) -> Any:
            if not isinstance(leaf, tf.Tensor) or not self.is_per_sample(leaf):
                return leaf
            own = tf.shape(leaf)[0] * tf.cast(self.counts, tf.int32)
            leaf = leaf[:own]
            counts = self.context.all_gather(tf.cast([own], tf.int64), axis=0)
            start = tf.cast(tf.reduce_sum(counts[: self.context.replica_id_in_sync_group]), tf.int32)
            # The collective op takes few types.
            carrier = leaf.dtype if leaf.dtype in (tf.float32, tf.float64, tf.int64) else tf.float64
            whole = tf.cast(self.context.all_gather(tf.cast(tf.stop_gradient(leaf), carrier), axis=0), leaf.dtype)
            whole = tf.ensure_shape(whole, [None, *leaf.shape[1:]])
            if leaf.dtype.is_floating:

                def joined(_: Any) -> Any:
                    return tf.identity(whole), lambda up: times(up[start : start + own], _inverse(self.share))

                whole = tf.custom_gradient(joined)(leaf)
            return self.mark_common(whole)

        return tf.nest.map_structure(of_leaf, value)

    def own_rows(self, whole: Any) -> Any:
        """This replica's rows of a per-sample result that every replica has computed from what `gather` gave."""
        counts = self.context.all_gather(tf.cast([self.rows], tf.int64), axis=0)
        each = tf.shape(whole, tf.int64)[0] // tf.reduce_sum(counts)
        start = tf.reduce_sum(counts[: self.context.replica_id_in_sync_group]) * tf.cast(self.counts, tf.int64)
        length = tf.maximum(tf.cast(self.rows, tf.int64), 1)

        def shared(value: Any) -> Any:
            def gradient(upstream: Any) -> Any:
                total = self.context.all_reduce("SUM", times(tf.convert_to_tensor(upstream), self.weight))
                return times(total, self.share) if self.scales_own_loss else total

            return tf.identity(value), gradient

        own = tf.custom_gradient(shared)(whole)[start * each : (start + length) * each]
        if self.is_traced:
            self.flow.add_rows(own)
        return own
