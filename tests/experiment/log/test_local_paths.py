"""Which paths and texts of a log a suggested command repeats."""

import shutil
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from experiment.log import commands
from experiment.log.attempts import find_attempts
from experiment.log.format import ConfigFiles
from experiment.log.index import load_index
from experiment.planning.progress import ParticipantProgress
from params.protocol import load_protocol
from tests.fixtures.computers import Computer, update_json
from tools.study_driver import run_cli_successfully, split_command_line
from tools.virtual_runs import simulate_attempt


def get_option(arguments, option):
    return arguments[arguments.index(option) + 1] if option in arguments else None


def get_resume_option(data_directory, option):
    command = commands.format_rerun_command(find_attempts(data_directory)[-1], resume=True)
    return get_option(split_command_line(command), option)


def list_next_arguments(data_directory):
    progress = ParticipantProgress(data_directory, load_index(data_directory), tasks=["robot"])
    return [split_command_line(command) for _, command in progress.list_next_commands("001")]


def simulate_stopped_run(directory, monkeypatch, site_name="bore.toml"):
    computer = Computer(directory, ["robot"])
    monkeypatch.chdir(directory)
    Path(site_name).write_text('recorders = ["data/sub-001/lab.py:Recorder"]')
    Path("protocol.toml").write_text("tr = 1.5")
    options = {"site": Path(site_name), "params": Path("protocol.toml"), "reason": "pilot"}
    return computer, computer.simulate_attempt("001", stop_after_trial=2, **options)


@pytest.mark.parametrize("site_name", ["bore.toml", "../lab's 3T; & $HOME.toml"])
def test_local_paths_are_repeated_from_any_working_directory(tmp_path, monkeypatch, site_name):
    computer, _ = simulate_stopped_run(tmp_path / "study", monkeypatch, site_name)
    assert get_resume_option(computer.data, "--site") == str(Path(site_name))
    assert get_resume_option(computer.data, "--params") == "protocol.toml"
    monkeypatch.chdir(tmp_path)
    assert Path(get_resume_option(computer.data, "--site")).samefile(computer.directory / site_name)
    assert Path(get_resume_option(computer.data, "--params")).samefile(computer.directory / "protocol.toml")


def test_merged_paths_are_not_suggested_even_after_a_local_resume(tmp_path, monkeypatch):
    other, _ = simulate_stopped_run(tmp_path / "other", monkeypatch)
    computer = Computer(tmp_path / "study", ["robot"])
    monkeypatch.chdir(computer.directory)
    computer.run_successfully("merge", other.directory)
    assert Path("bore.toml").exists()
    [arguments] = list_next_arguments(computer.data)
    options = [get_option(arguments, option) for option in ("--site", "--params", "--set")]
    assert options == ["SITE_FILE", None, "tr=1.5"]
    resumed = computer.simulate_attempt("001", resume=True, stop_after_trial=4)
    assert resumed.meta.files == ConfigFiles()


def test_copied_directory_does_not_suggest_the_paths_of_its_original(tmp_path, monkeypatch):
    other, _ = simulate_stopped_run(tmp_path / "other", monkeypatch)
    shutil.copytree(other.data, tmp_path / "copy/data")
    assert get_resume_option(tmp_path / "copy/data", "--site") == "SITE_FILE"
    assert "Copy this computer's profile to" in run_cli_successfully("init", tmp_path / "copy")
    (other.directory / "study.toml").unlink()
    assert "Copy bore.toml to" in run_cli_successfully("init", other.directory)


@pytest.mark.parametrize("content", ["", "7", "[1]"])
def test_damaged_record_gives_a_placeholder_until_the_next_run(tmp_path, monkeypatch, content):
    computer, _ = simulate_stopped_run(tmp_path / "study", monkeypatch)
    [record] = computer.data.glob(".paths-*")
    record.write_text(content)
    assert get_resume_option(computer.data, "--site") == "SITE_FILE"
    computer.simulate_attempt("001", resume=True, stop_after_trial=4, site=Path("bore.toml"))
    assert get_resume_option(computer.data, "--site") == "bore.toml"


def test_params_file_of_practice_elsewhere_becomes_a_placeholder(tmp_path):
    attempt = simulate_attempt(tmp_path, "robot", "trials=2", mode="practice")
    update_json(attempt.get_path("meta.json"), files={"params": "elsewhere.toml"})
    [arguments] = list_next_arguments(tmp_path)
    assert get_option(arguments, "--params") == "PARAMS_FILE"


@pytest.mark.parametrize(("logged", "expected"), [("fixed(noise=0)", "fixed"), ("data/lab.py(", "MODEL")])
def test_autopilot_is_repeated_only_as_a_name(tmp_path, logged, expected):
    attempt = simulate_attempt(tmp_path, "robot", "trials=2", simulated=True)
    update_json(attempt.get_path("meta.json"), autopilot=logged)
    assert get_resume_option(tmp_path, "--autopilot") == expected


@pytest.mark.parametrize("name", ['a" & b', "it's & b", "%PATH%", "a\nb 😀"])
def test_windows_set_option_is_valid_toml_with_the_same_value(tmp_path, monkeypatch, name):
    monkeypatch.setattr(commands, "sys", SimpleNamespace(platform="win32"))
    protocol = load_protocol("robot", settings={"study": name})
    command = commands.format_run_command(tmp_path, "001", "lab", protocol, ConfigFiles())
    assignment = get_option(split_command_line(command), "--set")
    assert tomllib.loads(assignment) == {"study": name}
