"""One headless Chromium for the tests of both pages."""

import json
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from auricle.arrays.loader import load_array
from auricle.processor import ProcessorConfig
from auricle.warm_up import compile_kernels
from support.environment import require_program
from support.live import HEX_ARRAY
from support.pages import MARKUP, PHONE_VIEWPORT, TIMEOUT_MS

expect.set_options(timeout=TIMEOUT_MS)
_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="package", autouse=True)
def fill_kernel_cache():
    """So that no page waits for a service to compile."""
    for method in ("mvdr", "pdcw"):
        compile_kernels(ProcessorConfig(load_array(HEX_ARRAY), method=method))


@pytest.fixture(scope="package")
def browser():
    require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE_FLAGS)


@pytest.fixture
def page(browser):
    """A phone-sized page. It fails the test on a script error, a blocked resource, or a request to anywhere else."""
    page = browser.new_page(ignore_https_errors=True, has_touch=True, viewport=PHONE_VIEWPORT)
    page.set_default_timeout(TIMEOUT_MS)
    errors = []
    requests = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on(
        "console",
        lambda message: message.type == "error" and "WebSocket" not in message.text and errors.append(message.text),
    )
    page.on("request", lambda request: requests.append(urlsplit(request.url)))
    yield page
    page.close()
    assert errors == []
    assert {url.hostname for url in requests} <= {None, "127.0.0.1"}


@pytest.fixture
def array_file(cli, tmp_path):
    """An array whose name is markup."""
    text = cli("arrays", HEX_ARRAY, "--toml").stdout
    (tmp_path / "array.toml").write_text(text.replace(f'"{HEX_ARRAY}"', json.dumps(MARKUP)))
    return tmp_path / "array.toml"
