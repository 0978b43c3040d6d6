"""What the networks are built from. Tensors are (scenes, hops, positions, channels)."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

# Gives a tensor as it was some hops ago. A network is written once, against this: in training it is a shift
# along time, and in the exported graph it reads state that is carried from call to call.
DelayFunction = Callable[[Any, int], Any]
# Is given each residual branch b of relu6(x + b), where x is within 0 to 6. Clipping b to ±6 changes no result.
BranchFunction = Callable[[Any], Any]


def delay_hops(tensor: Any, hops: int) -> Any:
    scene_count, hop_count, *sizes = tensor.shape
    truncated = ops.slice(tensor, [0] * 4, [scene_count, hop_count - hops, *sizes])  # Indexing has a slow gradient.
    return ops.pad(truncated, [[0, 0], [hops, 0], [0, 0], [0, 0]])


class Conv(keras.layers.Layer):
    """A convolution along frequency. Its kernel is stored as a matrix, which is what the optimiser works on."""

    def __init__(self, channels: int, width: int = 1, stride: int = 1, gain: float = 1.0, bias: float = 0.0) -> None:
        super().__init__()
        self.channels = channels
        self.width = width
        self.stride = stride
        self.gain = gain
        self.initial_bias = bias

    def build(self, shape: tuple[int, ...]) -> None:
        initializer = keras.initializers.VarianceScaling(2 * self.gain**2)
        self.kernel = self.add_weight((self.width * shape[-1], self.channels), initializer)
        self.bias = self.add_weight((self.channels,), keras.initializers.Constant(self.initial_bias))

    def call(self, x: Any) -> Any:
        kernel = ops.reshape(self.kernel, (1, self.width, -1, self.channels))
        return ops.conv(x, kernel, (1, self.stride), "same") + self.bias


class Context(keras.layers.Layer):
    """Encodes the last second of the full spectrum into `channels` channels per position."""

    def __init__(self, positions: int, channels: int, width: int, delays: tuple[int, ...]) -> None:
        super().__init__()
        self.positions = positions
        self.channels = channels
        self.delays = delays
        self.bands = Conv(16, 4, 4)
        self.squeeze = Conv(width)
        self.steps = [Conv(width, gain=0.4) for _ in delays]
        self.spread = Conv(positions * channels, gain=0.5)

    def summarise(self, x: Any, get_delayed: DelayFunction, mark_branch: BranchFunction) -> Any:
        scene_count = x.shape[0]  # The hop count is unknown in an exported graph.
        bands = ops.relu6(self.bands(x))
        y = ops.relu6(self.squeeze(ops.reshape(bands, (scene_count, -1, 1, bands.shape[2] * bands.shape[3]))))
        for step, delay in zip(self.steps, self.delays, strict=True):
            y = ops.relu6(y + mark_branch(step(ops.concatenate([y, get_delayed(y, delay)], -1))))
        return ops.reshape(ops.relu6(self.spread(y)), (scene_count, -1, self.positions, self.channels))


class Trunk(keras.Model):
    """The shape of both networks: convolutions over neighbouring bins and hops, joined by the wider context.

    A subclass has `output_range`, and `compute_loss_terms(outputs, batch)`, which gives means over the batch.
    """

    def __init__(self, positions: int, width: int, outputs: int) -> None:
        super().__init__()
        self.embed = Conv(width)
        self.local = Conv(width, 3, gain=0.7)
        self.recall = Conv(width, gain=0.5)
        self.context = Context(positions, 8, 96, (1, 2, 4, 8, 16, 24))
        self.merge = Conv(width, 3)
        self.refine = Conv(width, gain=0.5)
        self.out = Conv(outputs, gain=0.2, bias=-1.0)

    def build(self, features_shape: tuple[int, ...]) -> None:
        """`features_shape` is (positions, channels)."""
        self.context.built = True  # Keras would trace the model again at every step.
        self.forward(ops.zeros((1, 1, *features_shape)), lambda tensor, hops: tensor)

    def forward(
        self, features: Any, get_delayed: DelayFunction, mark_branch: BranchFunction = lambda branch: branch
    ) -> Any:
        x = ops.relu6(self.embed(features))
        x = ops.relu6(self.local(x) + self.recall(get_delayed(x, 1)))
        x = ops.relu6(self.merge(ops.concatenate([x, self.context.summarise(x, get_delayed, mark_branch)], -1)))
        return self.out(ops.relu6(x + mark_branch(self.refine(x))))

    def call(self, batch: Any) -> Any:
        outputs = self.forward(ops.cast(batch.features_q6, "float32") / 64, delay_hops)
        return ops.stack(self.compute_loss_terms(outputs, batch))

    def compute_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True) -> Any:
        return ops.sum(y_pred)


def compute_cross_entropy(targets: Any, logits: Any) -> Any:
    return ops.softplus(logits) - targets * logits
