"""The manual's examples, run as written."""

import ast
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import nullcontext

import numpy as np
import pytest

import auricle
from auricle.head.settings import DEFAULT_TILT, HeadSettings, load_head_settings
from auricle_host.validation.labels import read_labels
from support.environment import ROOT
from support.live import HEX_ARRAY, find_free_address, start_command, write_dialogue
from support.simulation import RATE_HZ, compute_distance_deg

DIALOGUE_S = 5
TALKERS_DEG = [60, 200]  # in write_dialogue
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_code_blocks(language, *names):
    pages = [page for page in PAGES if not names or page.stem in names]
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def assert_azimuths(actual_deg, expected_deg):
    assert sorted(actual_deg) == pytest.approx(expected_deg, abs=5)


def check_file_example(variables, lines):
    rows = [[float(value) for value in line.split()] for line in lines]
    assert [len(row) for row in rows] == [4, 4, 2, 2]
    assert_azimuths([row[0] for row in rows[:2]], TALKERS_DEG)
    assert all(0.3 < confidence <= 1 and 0.5 < speech <= 1 for _, _, confidence, speech in rows[:2])
    assert_azimuths([row[0] for row in rows[2:]], TALKERS_DEG)
    assert [row[1] for row in rows[2:]] == [DIALOGUE_S * RATE_HZ] * 2
    assert (variables["voice"].shape, variables["voice"].dtype) == ((DIALOGUE_S * RATE_HZ,), np.float32)
    assert variables["voice"].std() > 1e-3
    azimuths_deg = {track.id: track.azimuth_deg for frame in variables["frames"] for track in frame.sources}
    assert_azimuths(azimuths_deg.values(), TALKERS_DEG)


def check_tracker_example(variables, lines):
    times_s, tracks = zip(*(line.split(" ", 1) for line in lines[:-1]), strict=True)
    assert list(map(float, times_s)) == pytest.approx(np.arange(1, DIALOGUE_S * RATE_HZ // 512 + 1) * 0.032)
    assert_azimuths(dict(pair for text in tracks for pair in ast.literal_eval(text)).values(), TALKERS_DEG)


def check_client_example(variables, lines):
    *audio_lines, azimuth_deg = lines
    assert (
        min(compute_distance_deg(float(azimuth_deg), expected_deg) for expected_deg in TALKERS_DEG) < 10
    )  # a track's first frame
    assert all(re.fullmatch(r"\d+ \([1-9]\d*,\)", line) for line in audio_lines)


def check_gaze_example(variables, lines):
    assert lines == [str(variables["target"])]
    assert (
        min(compute_distance_deg(variables["target"].azimuth_deg, azimuth_deg + 20 + 70) for azimuth_deg in TALKERS_DEG)
        < 5
    )


# Keyed by a call that only that example makes.
EXAMPLE_CHECKS = {
    "auricle.separate(": check_file_example,
    "tracker.finish(": check_tracker_example,
    "Client(": check_client_example,
    "auricle.Gaze(": check_gaze_example,
}


@pytest.mark.parametrize("code", read_code_blocks("python", "api", "robots"), ids=lambda code: code.split()[-1][:20])
def test_python_example_gives_the_expected_values(code, tmp_path, monkeypatch, capsys):
    [check_example] = [check for call, check in EXAMPLE_CHECKS.items() if call in code]
    monkeypatch.chdir(tmp_path)
    address = find_free_address()
    path = write_dialogue(tmp_path / "talk.wav", DIALOGUE_S)
    variables = {}
    with (
        start_command("run", "-a", HEX_ARRAY, "--input", path, "--serve", address)
        if "Client(" in code
        else nullcontext()
    ):
        exec(code.replace("127.0.0.1:7710", address), variables)
    check_example(variables, capsys.readouterr().out.splitlines())


def test_settings_examples_load(tmp_path, cli):
    for name in ("arrays", "robots", "live"):
        (tmp_path / name).write_text(read_code_blocks("toml", name)[0])
    (tmp_path / "labels").write_text(read_code_blocks("csv")[0])
    assert len(auricle.load_array(tmp_path / "arrays").mics) == len(read_labels(tmp_path / "labels")) == 3
    head = load_head_settings(tmp_path / "robots")
    assert vars(head) | {"pan": None} == vars(HeadSettings(tilt=DEFAULT_TILT)) | {"pan": None}
    assert all(
        f"--{key.replace('_', '-')} " in cli("run", "--help").stdout
        for key in tomllib.loads(read_code_blocks("toml", "live")[0])
    )


def test_every_flag_exists(cli):
    lines = [
        shlex.split(line.split("|")[0], comments=True)
        for block in read_code_blocks("sh")
        for line in block.splitlines()
    ]
    commands = [arguments for arguments in lines if arguments[0].endswith("auricle")]
    assert len(commands) > 20
    for _, command, *arguments in commands:
        result = cli(command, "--help")
        assert (
            result.returncode,
            [flag for flag in arguments if flag.startswith("--") and flag not in result.stdout],
        ) == (
            0,
            [],
        )


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_link_targets_exist():
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
            target_path = page.parent / target if target else page
            assert target_path.exists(), (page, target)
            assert not anchor or anchor in list_anchors(target_path), (page, target, anchor)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_named_source_files_exist(page):
    paths = re.findall(r"`(?:sudo )?(?:python )?((?:\w+/)+\w+\.py)\b", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "edge/auricle" / path).exists()] == []


# Overlays the current directory on the package. A copy of the package would compile every kernel again.
RUN_WITH_OVERLAY = """
import sys, auricle, auricle.sinks
auricle.__path__.insert(0, ".")
auricle.sinks.__path__.append(".")
from auricle.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


def test_sink_recipe_adds_an_output_to_run_and_listen(tmp_path):
    sink_source, option_line = read_code_blocks("python", "design")
    (tmp_path / "talker_log.py").write_text(sink_source)
    config_source = (ROOT / "edge/auricle/config.py").read_text()
    (tmp_path / "config.py").write_text(config_source.replace("    json: bool", f"    {option_line}    json: bool"))
    command = [sys.executable, "-c", RUN_WITH_OVERLAY]
    address = find_free_address()
    clip = write_dialogue(tmp_path / "talk.wav", DIALOGUE_S)
    listen = [*command, "listen", "--udp", address, "--json", "--talker-log", "listen.log"]
    run = [*command, "run", "-a", HEX_ARRAY, "--input", clip, "--udp", address, "--talker-log", "run.log"]
    with subprocess.Popen(listen, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as listener:
        try:
            listener.stderr.readline()
            subprocess.run(run, cwd=tmp_path, check=True)
        finally:
            listener.terminate()
        listener.communicate()
    for name in ("run.log", "listen.log"):
        assert np.loadtxt(tmp_path / name)[:, 1] == pytest.approx(TALKERS_DEG, abs=10)
