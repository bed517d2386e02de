"""Batch normalisation, which PyTorch and TensorFlow keep as operations of their own."""

from __future__ import annotations

from tensmith.frontend.primitives import elementwise as e
from tensmith.frontend.primitives.reduction import reduce
from tensmith.frontend.primitives.shape import broadcast, full_like, other_axes
from tensmith.frontend.tracing import Value, type_of
from tensmith.lowering.stablehlo.read.rules import reads
from tensmith.lowering.stablehlo.read.walk import Operation


class _Features:
    """Moves between an operation's first operand and vectors with an element for each feature."""

    def __init__(self, operation: Operation) -> None:
        self.x = operation.operands[0]
        self.axis = operation.attribute("feature_index")
        self.epsilon = operation.attribute("epsilon")

    def spread(self, vector: Value) -> Value:
        return broadcast(vector, type_of(self.x).shape, [self.axis])

    def total(self, x: Value) -> Value:
        return reduce(x, "sum", other_axes(type_of(x).ndim, [self.axis]))

    def mean(self, x: Value) -> Value:
        return self.total(x) / self.total(full_like(x, 1))

    def deviation(self, variance: Value) -> Value:
        return self.spread(e.sqrt(variance + self.epsilon))

    def normalised(self, mean: Value, variance: Value) -> Value:
        return (self.x - self.spread(mean)) / self.deviation(variance)

    def scaled(self, scale: Value, offset: Value, mean: Value, variance: Value) -> Value:
        return self.normalised(mean, variance) * self.spread(scale) + self.spread(offset)


@reads("stablehlo.batch_norm_inference")
def _inference(operation: Operation) -> Value:
    return _Features(operation).scaled(*operation.operands[1:])


@reads("stablehlo.batch_norm_training")
def _training(operation: Operation) -> list[Value]:
    features, (x, scale, offset) = _Features(operation), operation.operands
    mean = features.mean(x)
    variance = features.mean((x - features.spread(mean)) ** 2)
    return [features.scaled(scale, offset, mean, variance), mean, variance]


@reads("stablehlo.batch_norm_grad")
def _gradient(operation: Operation) -> list[Value]:
    features, (_, scale, mean, variance, seed) = _Features(operation), operation.operands
    normalised = features.normalised(mean, variance)
    along = normalised * features.spread(features.mean(seed * normalised))
    centred = seed - features.spread(features.mean(seed)) - along
    slope = features.spread(scale) * centred / features.deviation(variance)
    return [slope, features.total(seed * normalised), features.total(seed)]
