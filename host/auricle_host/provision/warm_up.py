"""Compiles the kernels that a settings file needs. The installer runs this."""

import sys
from pathlib import Path

from auricle.arrays.loader import load_array
from auricle.config import ServiceSettings
from auricle.processor import ProcessorConfig
from auricle.sources.reference_stream import CHANNEL_COUNT
from auricle.util.options import load_settings
from auricle.warm_up import compile_kernels


def main(config_path: str) -> None:
    settings = load_settings(ServiceSettings, {}, Path(config_path))
    array = load_array(settings.array or "")
    config = ProcessorConfig(
        array,
        settings.get_rate_hz(array),
        method=settings.method,
        model=settings.model,
        reference_count=CHANNEL_COUNT if settings.reference else 0,
    )
    compile_kernels(config)


if __name__ == "__main__":
    main(sys.argv[1])
