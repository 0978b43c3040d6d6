"""Turns a trained network into a full-integer TFLite model that takes any number of hops and carries its state."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.tools import flatbuffer_utils

from auricle.runtime.model import suppress_standard_error
from auricle.util.files import write_atomically

_STATE_RANGE = 6.0  # Everything that a network remembers has passed a ReLU6.
_BRANCH_RANGE = -_STATE_RANGE, _STATE_RANGE
_MAX_CONCATENATED = 4  # XNNPACK leaves a concatenation of more tensors to slower code.


def export_int8(network: Any, features_q6: list[np.ndarray], path: Path, description: str) -> None:
    """`features_q6` are scenes of (hops, positions, channels), which set the activations' ranges."""
    shape = features_q6[0].shape[1:]
    sizes: list[int] = []

    def record_state_size(tensor: Any, hops: int) -> Any:
        sizes.append(hops * int(np.prod(tensor.shape)))
        return tensor

    network.forward(tf.zeros((1, 1, *shape)), record_state_size)

    @tf.function(
        input_signature=[
            tf.TensorSpec((1, None, *shape), name="features"),
            tf.TensorSpec((1, sum(sizes)), name="state"),
        ],
        autograph=False,
    )
    def process_hops(features: Any, state: Any) -> tuple[Any, Any]:
        next_state: list[Any] = []
        starts = iter(np.cumsum([0, *sizes]).tolist())

        def get_delayed(tensor: Any, hops: int) -> Any:
            """A delay line: appends `tensor`, and returns as many of the oldest hops."""
            size = hops * tensor.shape[2] * tensor.shape[3]
            line = tf.concat([tf.slice(state, (0, next(starts)), (1, size)), tf.reshape(tensor, (1, -1))], 1)
            next_state.append(line[:, -size:])
            return tf.reshape(line[:, :-size], (1, -1, *tensor.shape[2:]))

        outputs = network.forward(features, get_delayed, lambda branch: _limit_range(branch, *_BRANCH_RANGE))
        while len(next_state) > 1:
            next_state = [
                tf.concat(next_state[start : start + _MAX_CONCATENATED], 1)
                for start in range(0, len(next_state), _MAX_CONCATENATED)
            ]
        return _limit_range(outputs, *network.output_range), next_state[0]

    def generate_calibration_inputs() -> Iterator[list[Any]]:
        state = np.zeros((1, sum(sizes)), np.float32)
        for scene in features_q6:
            yield [scene[None] / np.float32(64), state]
        # Extreme values pin the scales that the edge depends on: features to Q6, and both ends of every
        # delay line to the whole range, so that the state comes out on the scale that it goes in on.
        features = features_q6[0][None, :1] / np.float32(64)
        ends = np.cumsum(sizes)
        features.flat[:2] = (-2, 127 / 64)
        state[0, ends - 1] = _STATE_RANGE
        state[0, ends - sizes] = _STATE_RANGE
        yield [features, state]

    save_quantized_model(process_hops, generate_calibration_inputs, description, path)


def _limit_range(tensor: Any, minimum: float, maximum: float) -> Any:
    """The converter takes this as the tensor's range, and adds no operator. A calibrated range can be much wider."""
    return tf.quantization.fake_quant_with_min_max_args(tensor, minimum, maximum)


def save_quantized_model(
    function: Any, generate_calibration_inputs: Callable[[], Iterator[list[Any]]], description: str, path: Path
) -> None:
    """Save a tf.function as a full-integer model. `generate_calibration_inputs` gives inputs that set its ranges."""
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = generate_calibration_inputs
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    with warnings.catch_warnings(action="ignore"), suppress_standard_error():
        model = flatbuffer_utils.read_model_from_bytearray(bytearray(converter.convert()))
    model.description = description
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))
