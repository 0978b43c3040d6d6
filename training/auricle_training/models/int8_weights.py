"""Starts a network from the weights of an exported model."""

from pathlib import Path

import numpy as np
from ai_edge_litert.schema_py_generated import BuiltinOperator, ModelT

from auricle_training.models.layers import Trunk


def load_int8_weights(network: Trunk, path: Path) -> None:
    """Set `network` to the dequantised model at `path`. The weights of features that the model lacks are zero."""
    model = ModelT.InitFromPackedBuf(path.read_bytes())
    graph = model.subgraphs[0]

    def dequantize_tensor(index: int, dtype: type) -> np.ndarray:
        """Weights and biases are symmetric, with one scale for each output channel."""
        tensor = graph.tensors[index]
        values = model.buffers[tensor.buffer].data.view(dtype).reshape(tensor.shape[0], -1)
        return values.T * tensor.quantization.scale

    convolutions = [
        (dequantize_tensor(operator.inputs[1], np.int8), dequantize_tensor(operator.inputs[2], np.int32)[0])
        for operator in graph.operators
        if model.operatorCodes[operator.opcodeIndex].builtinCode == BuiltinOperator.CONV_2D
    ]
    context = network.context
    layers = [network.local, network.recall, context.bands, context.squeeze, *context.steps, context.spread]
    # The converter may reorder independent layers, but those of equal shape depend on each other.
    for layer in [*layers, network.merge, network.refine, network.out]:
        index = next(n for n, (kernel, _) in enumerate(convolutions) if kernel.shape == tuple(layer.kernel.shape))
        kernel, bias = convolutions.pop(index)
        layer.kernel.assign(kernel)
        layer.bias.assign(bias)
    ((kernel, bias),) = convolutions
    network.embed.kernel.assign(np.pad(kernel, ((0, network.embed.kernel.shape[0] - len(kernel)), (0, 0))))
    network.embed.bias.assign(bias)


def blend_int8_weights(network: Trunk, path: Path, fraction: float) -> None:
    """Interpolate the weights of `network` toward those of the model at `path`, from which it was fine-tuned."""
    trained_weights = network.get_weights()
    load_int8_weights(network, path)
    pairs = zip(trained_weights, network.get_weights(), strict=True)
    network.set_weights([trained + fraction * (base - trained) for trained, base in pairs])
