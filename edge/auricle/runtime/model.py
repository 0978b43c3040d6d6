"""Runs an int8 TFLite network on consecutive hops, carrying its state."""

import contextlib
import ctypes
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from auricle.errors import AuricleError
from auricle.runtime.schedule import Dispatch, call_now

MODEL_DIRECTORY = Path(__file__).parents[1] / "models"
# A directory from `auricle train` or `auricle tune`, one model's file, or a shipped CNN's name. None is the default.
ModelChoice = str | os.PathLike[str] | None
CNN_FILE = "cnn.tflite"
_NAMES = ("direction", "mask")
_MAX_BYTES = 64 << 20  # The CNN for 16 mics over a metre takes 42 MB.
_BATCH_HOPS = (8, 2, 1)  # Each needs an interpreter, which holds a copy of the weights.
_MODEL_HINT = "give a file or directory from `auricle train` or `auricle tune`"


def get_model_path(name: str, model_choice: ModelChoice = None) -> Path:
    """The direction or mask model to use."""
    path = _resolve_path(model_choice)
    if path.is_dir():
        return path / f"{name}.tflite"
    return path if _identify_model(path) == name else get_model_path(name)


def get_echo_model_path(name: str, model_choice: ModelChoice = None) -> Path:
    """The echo-aware direction or mask model: from the chosen directory if it has one, or else the shipped one."""
    path = _resolve_path(model_choice) / f"{name}-echo.tflite"
    return path if path.exists() else MODEL_DIRECTORY / path.name


def get_cnn_path(model_choice: ModelChoice) -> Path | None:
    """The CNN for one array, if one was chosen."""
    path = _resolve_path(model_choice)
    return None if path.is_dir() or _identify_model(path) else path


def _resolve_path(model_choice: ModelChoice) -> Path:
    path = Path(MODEL_DIRECTORY if model_choice is None else model_choice)
    if not path.exists() and (shipped := MODEL_DIRECTORY / f"{path.name.lower()}.tflite").exists():
        return shipped
    return path / CNN_FILE if (path / CNN_FILE).exists() and not (path / "direction.tflite").exists() else path


def _identify_model(path: Path) -> str | None:
    """Which default model a file replaces, identified by its input shape, since the file may be renamed."""

    def get_input_shape(model: Path) -> list[int]:
        inputs = open_model(model, _MODEL_HINT).get_input_details()
        return max((tensor["shape"].tolist() for tensor in inputs), key=len, default=[])

    shape = get_input_shape(path)
    return next((name for name in _NAMES if get_input_shape(get_model_path(name)) == shape), None)


def compute_model_digests(model_choice: ModelChoice = None, has_echo: bool = False) -> dict[str, str]:
    """Content hashes of the models. A CNN is hashed as part of the direction model."""
    contents = {name: get_model_path(name, model_choice).read_bytes() for name in _NAMES}
    if has_echo:
        contents |= {f"{name}-echo": get_echo_model_path(name, model_choice).read_bytes() for name in _NAMES}
    if cnn := get_cnn_path(model_choice):
        contents["direction"] += cnn.read_bytes()
    return {name: hashlib.sha256(content).hexdigest()[:16] for name, content in contents.items()}


def open_model(path: Path, remedy: str) -> Interpreter:
    return _create_interpreter(_read_model(path, remedy), path, remedy)


def _read_model(path: Path, remedy: str) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_BYTES)
    except OSError as error:
        raise AuricleError(f"{path}: {error.strerror}; {remedy}") from None


def _create_interpreter(
    content: bytes, path: Path, remedy: str, resized_input: tuple[int, tuple[int, ...]] | None = None
) -> Interpreter:
    """`resized_input` is a tensor's index and its new shape."""
    try:
        # XNNPACK on one thread gives the same bits on x86 and Arm.
        interpreter = Interpreter(model_content=content, num_threads=1)
        if resized_input:
            interpreter.resize_tensor_input(*resized_input)
        with suppress_standard_error():
            interpreter.allocate_tensors()
    except (ValueError, RuntimeError):
        raise AuricleError(f"{path} is not one of Auricle's models; {remedy}") from None
    if any(tensor["dtype"] == np.float32 for tensor in interpreter.get_tensor_details()):
        raise AuricleError(f"{path} is not all integer; {remedy}")
    return interpreter


class _Tensors(NamedTuple):
    """The inputs and outputs of one interpreter, as their details or as views."""

    features: Any
    state: Any
    output: Any
    next_state: Any


def _get_tensor_details(interpreter: Interpreter, path: Path) -> _Tensors:
    inputs = interpreter.get_input_details()
    outputs = interpreter.get_output_details()
    if len(inputs) != 2 or len(outputs) != 2:
        raise AuricleError(f"{path} is not a direction or mask model; {_MODEL_HINT}")
    return _Tensors(
        *(tensor for tensors in (inputs, outputs) for tensor in sorted(tensors, key=lambda item: -len(item["shape"])))
    )


class Network:
    """Maps int8 features in Q6, (positions, channels), to int8 outputs. `levels` is the dequantization table."""

    def __init__(self, path: Path, input_shape: tuple[int, int]) -> None:
        self._path = path
        self._content = _read_model(path, _MODEL_HINT)
        interpreter = _create_interpreter(self._content, path, _MODEL_HINT)
        self._details = features, state, output, next_state = _get_tensor_details(interpreter, path)
        is_compatible = tuple(features["shape"][2:]) == input_shape and features["quantization"] == (1 / 64, 0)
        if not is_compatible or state["quantization"] != next_state["quantization"]:
            raise AuricleError(f"{path} was made for other features; {_MODEL_HINT}")
        # Models from version 0.1.0 take exactly one hop.
        self._batch_sizes = _BATCH_HOPS if features["shape_signature"][1] < 0 else (1,)
        self._interpreters = {1: interpreter}  # by hop count
        self._views: dict[int, _Tensors] = {}
        self.input_shape = input_shape
        self._state_zero_point = state["quantization"][1]
        self.state = np.full(state["shape"], self._state_zero_point, np.int8)
        scale, zero = output["quantization"]
        self.levels: np.ndarray = (np.arange(-128, 128) - zero) * scale  # indexed by output + 128

    def reset_state(self) -> None:
        self.state.fill(self._state_zero_point)

    def dequantize_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return self.levels[outputs.astype(int) + 128]

    def run_inference(self, features_q6: np.ndarray, dispatch: Dispatch = call_now) -> np.ndarray:
        """(hops, positions, channels) in, (hops, positions, outputs) out. Batching does not change a bit."""
        outputs = np.empty((len(features_q6), *self._details.output["shape"][2:]), np.int8)
        start = 0
        for hop_count in self._batch_sizes:
            while len(outputs) - start >= hop_count:
                hops = slice(start, start + hop_count)
                views = self._views.get(hop_count) or self._map_tensors(hop_count)
                dispatch(views.features.__setitem__, ..., features_q6[hops])
                dispatch(views.state.__setitem__, ..., self.state)
                # `Interpreter.invoke` wraps this in three Python calls that check for LiteRT's own tensor views.
                dispatch(self._interpreters[hop_count]._interpreter.Invoke)
                dispatch(self.state.__setitem__, ..., views.next_state)
                dispatch(outputs.__setitem__, hops, views.output[0])
                start += hop_count
        return outputs

    def _map_tensors(self, hop_count: int) -> _Tensors:
        if hop_count not in self._interpreters:
            shape = self._details.features["index"], (1, hop_count, *self.input_shape)
            self._interpreters[hop_count] = _create_interpreter(self._content, self._path, _MODEL_HINT, shape)
        interpreter = self._interpreters[hop_count]
        views = self._views[hop_count] = _Tensors(*(_map_tensor(interpreter, item["index"]) for item in self._details))
        return views


def _map_tensor(interpreter: Interpreter, index: int) -> np.ndarray:
    """A view of a tensor, valid while `interpreter` exists and its tensors are not resized or reallocated.

    LiteRT's own view holds a reference to the interpreter, which then refuses `invoke`.
    """
    tensor = interpreter.tensor(index)()
    memory = (ctypes.c_byte * tensor.nbytes).from_address(tensor.ctypes.data)
    return np.ndarray(tensor.shape, tensor.dtype, memoryview(memory))


@contextlib.contextmanager
def suppress_standard_error() -> Iterator[None]:
    """LiteRT announces its delegate from C++, and has no setting to stop that."""
    if not sys.stderr:  # Descriptor 2 was closed at start-up.
        yield
        return
    sys.stderr.flush()
    with Path(os.devnull).open("wb") as null_device:
        saved_descriptor = os.dup(2)
        os.dup2(null_device.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved_descriptor, 2)
            os.close(saved_descriptor)
