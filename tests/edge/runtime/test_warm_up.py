"""A kernel that is first compiled during capture makes the sound card overrun."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
import auricle
from auricle.dsp import echo_features
from auricle.echo import hop_loop, residual
from auricle.processor import ProcessorConfig
from auricle.warm_up import compile_kernels

compile_kernels(ProcessorConfig(auricle.load_array("respeaker-6mic"), int(sys.argv[1]), method="mvdr"))
kernels = hop_loop.cancel_echo, hop_loop.skip_gap, residual._analyze_block, echo_features._append_features
print([len(kernel.signatures) for kernel in kernels])
"""


@pytest.mark.parametrize("rate_hz", [16000, 96000])
def test_warm_up_loads_the_kernels_of_playback_and_gaps(rate_hz):
    result = subprocess.run([sys.executable, "-c", SCRIPT, str(rate_hz)], capture_output=True, text=True)
    assert result.stdout.strip() == "[1, 1, 1, 1]", result.stderr


LATE_KERNELS_SCRIPT = """
import sys
import numpy as np
import auricle
from auricle.doctor.load import create_test_source
from auricle.events import EventRouter, ReportPose, UtteranceEnd
from auricle.processor import Processor, ProcessorConfig
from auricle.warm_up import compile_kernels

def list_signatures():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("auricle.")]
    kernels = [value for module in modules for value in vars(module).values() if "py_func" in dir(value)]
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

config = ProcessorConfig(auricle.load_array(sys.argv[1]), method="mvdr")
compile_kernels(config)
initial_signatures = list_signatures()
router = EventRouter()
router.add_handlers({UtteranceEnd: lambda event: None})
processor = Processor(config, router)
speech = create_test_source(config.array, 16000)
fan = np.random.default_rng(0).uniform(-0.1, 0.1, (120, 512, 1)).repeat(config.array.channels, axis=2)
for block in [*speech, *fan, *0 * fan]:
    processor.process_block(block)
processor.skip_gap(0.1)
processor.apply_control(ReportPose(0.0, 30.0, 0.0))
for block in [*speech, *fan]:
    processor.process_block(block)
processor.finish_stream()
print(sorted(name for name, _ in list_signatures() - initial_signatures))
"""


@pytest.mark.parametrize("array_name", ["respeaker-4mic", "respeaker-6mic"])
def test_no_kernel_is_loaded_after_the_warm_up(array_name):
    result = subprocess.run([sys.executable, "-c", LATE_KERNELS_SCRIPT, array_name], capture_output=True, text=True)
    assert result.stdout.strip() == "[]", result.stderr
