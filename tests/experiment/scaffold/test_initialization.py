"""The command `init`: new studies, launcher scripts, and studies that already have logs."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from experiment.scaffold.launcher_scripts import render_launcher_scripts
from params.errors import InputError
from params.protocol import load_protocol
from params.study import load_study_config
from tests.fixtures.studies import list_participants, read_directory_files, replace_in_file
from tools.study_driver import run_cli
from tools.virtual_runs import simulate_attempt

SPECIAL_CHARACTERS = 'a b\'s "100%" $HOME `x` \\ 研究'
SEQUENCES = "sequences = [{slot = 1, seed = 5, jitter_seed = 6}, {slot = 2, seed = 7, jitter_seed = 8}]"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="runs a shell script")


@posix_only
def test_init_with_defaults_uses_published_protocols_and_gitignores_data(tmp_path):
    directory = tmp_path / SPECIAL_CHARACTERS
    assert run_cli("init", directory)[0] == 0
    study = load_study_config(directory)
    assert (study.settings.name, study.settings.mode, study.settings.tasks) == (
        SPECIAL_CHARACTERS,
        "scanner",
        ("portfolio", "robot"),
    )
    assert study.get_protocol("robot") == load_protocol("robot", settings={"study": SPECIAL_CHARACTERS})
    assert list_participants(study) == [] and study.backup_directory is None
    (study.data_directory / "notes.txt").touch()
    (directory / "practice-sub-001-visit-1.json").touch()
    subprocess.run(["git", "init", "-q"], cwd=directory, check=True)
    untracked_files = subprocess.check_output(
        ["git", "ls-files", "--others", "--exclude-standard"], cwd=directory
    )
    assert untracked_files.split() == [b".gitignore", b"study.toml"]


def test_init_writes_options_and_protocol_file_to_study_file(tmp_path):
    (file := tmp_path / "protocol.toml").write_text(
        f'study = "ageing"\ntr = 1.5\ndemo_trials = 9\n{SEQUENCES}'
    )
    arguments = [
        "init",
        tmp_path / "s",
        "--mode",
        "lab",
        "--visits",
        2,
        "--backup",
        "E:\\backup",
        "--params",
        file,
    ]
    assert run_cli(*arguments)[0] == 0
    study = load_study_config(tmp_path / "s")
    assert study.get_protocol("robot") == load_protocol("robot", file)
    assert (study.settings.mode, study.settings.visits, study.settings.backup) == ("lab", 2, "E:\\backup")
    snapshot = read_directory_files(study.directory)
    assert run_cli(*arguments)[0] == 0
    assert "never overwritten" in run_cli("init", study.directory, "--visits", 3)[1]
    assert read_directory_files(study.directory) == snapshot


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("tr = 1.5", [], "could be for any task"),
        ("trails = 5", [], "Did you mean `trials`"),
        ('task = "robot"', ["--task", "portfolio"], "does not have"),
        ('task = "robot"', ["--visits", 0], "`visits` = 0"),
    ],
)
def test_init_with_invalid_input_writes_nothing(tmp_path, text, options, message):
    (tmp_path / "protocol.toml").write_text(text)
    assert message in run_cli("init", tmp_path / "s", "--params", tmp_path / "protocol.toml", *options)[1]
    assert not (tmp_path / "s").exists()


def test_empty_study_file_is_reported(tmp_path):
    (tmp_path / "study.toml").touch()
    assert "is empty" in run_cli("status", "--study", tmp_path)[1]


def test_init_keeps_existing_user_files(tmp_path):
    user_files = {".gitignore": b"*.pdf", "participants.tsv": b"participant_id;age\r\n007;3\r\n"}
    user_files |= dict.fromkeys(render_launcher_scripts(tmp_path), b"echo mine")
    for name, content in user_files.items():
        (tmp_path / name).write_bytes(content)
    assert "was left" in run_cli("init", tmp_path)[1]
    files_after = read_directory_files(tmp_path)
    assert files_after.pop(".gitignore").startswith(user_files.pop(".gitignore") + b"\n")
    assert user_files.items() <= files_after.items()
    (tmp_path / "study.toml").write_text("tr = 1.5")
    assert "declares no study" in run_cli("init", tmp_path)[1]


def test_init_rewrites_only_unedited_launcher_scripts(tmp_path):
    run_cli("init", tmp_path)
    (tmp_path / "participants.tsv").unlink()
    other_platform = "linux" if sys.platform == "win32" else "win32"
    for name, text in render_launcher_scripts(tmp_path, "C:\\Python\\python.exe", other_platform).items():
        (tmp_path / name).write_bytes(text.encode())
    expected_files = read_directory_files(tmp_path)
    for name, text in render_launcher_scripts(tmp_path / "elsewhere", "/other/python").items():
        (tmp_path / name).write_bytes(text.encode())
    run_cli("init", tmp_path)
    assert read_directory_files(tmp_path) == expected_files
    replace_in_file(
        script := tmp_path / [*render_launcher_scripts(tmp_path)][-1],
        "risklearn session",
        "risklearn session --site x",
    )
    run_cli("init", tmp_path)
    assert "--site x" in script.read_text()


@pytest.fixture
def stub_installation(tmp_path):
    """A directory with launcher scripts, and their stub Python, which records its directory and arguments."""
    (directory := tmp_path / SPECIAL_CHARACTERS).mkdir()
    python = tmp_path / f"python {SPECIAL_CHARACTERS}"
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$PWD" "$@" >called.part; mv called.part called; exit 3')
    python.chmod(0o755)
    for platform in ("linux", "darwin"):
        for name, text in render_launcher_scripts(directory, str(python), platform).items():
            (directory / name).write_text(text)
            (directory / name).chmod(0o755)
    return directory, python


@posix_only
@pytest.mark.parametrize("name", ["start-session.sh", "start-session.command"])
def test_launcher_script_in_moved_directory_passes_on_arguments(stub_installation, tmp_path, name):
    moved_directory = stub_installation[0].rename(tmp_path / f"-moved {SPECIAL_CHARACTERS}")
    (link := tmp_path / "shortcut").symlink_to(moved_directory / name)
    assert subprocess.call([link, SPECIAL_CHARACTERS, ""], cwd="/", stdin=subprocess.DEVNULL) == 3
    recorded_call = (moved_directory / "called").read_text().splitlines()
    assert recorded_call == [str(moved_directory), "-P", "-m", "risklearn", "session", SPECIAL_CHARACTERS, ""]


@posix_only
def test_launcher_script_in_terminal_waits_for_enter_after_error(stub_installation):
    directory, python = stub_installation
    python.unlink()
    master_fd, slave_fd = os.openpty()
    with subprocess.Popen(
        [directory / "start-session.sh"], stdin=slave_fd, stderr=subprocess.PIPE
    ) as process:
        stderr = b""
        while b"Press Enter" not in stderr:
            stderr += (chunk := process.stderr.read1())
            assert chunk
        assert b"run risklearn init" in stderr and process.poll() is None
        os.write(master_fd, b"\n")
    os.close(master_fd)
    os.close(slave_fd)


@pytest.mark.skipif(not shutil.which("gio"), reason="needs GLib's launcher")
def test_desktop_entry_starts_launcher_script(stub_installation):
    replace_in_file(
        entry := stub_installation[0] / "start-session.desktop", "Terminal=true", "Terminal=false"
    )
    subprocess.run(["gio", "launch", entry], cwd="/", check=True, stdin=subprocess.DEVNULL)
    deadline = time.monotonic() + 20
    while not (stub_installation[0] / "called").exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_windows_launcher_escapes_percent_sign_and_has_crlf_line_ends(tmp_path):
    [text] = render_launcher_scripts(tmp_path, "C:\\100% 研究 & co\\python.exe", "win32").values()
    assert 'set "python=C:\\100%% 研究 & co\\python.exe"\r\n' in text
    assert text.count("\n") == text.count("\r\n") and text.index("chcp 65001") < text.index("研究")


def test_init_with_existing_logs_infers_settings_and_changes_no_result(tmp_path):
    data_directory, robot_settings = tmp_path / "data", ("study=ageing", "trials=8", "tr=1.5", SEQUENCES)
    simulate_attempt(data_directory, "robot", "trials=3", participant="001", mode="lab")  # a test run
    simulate_attempt(data_directory, "robot", *robot_settings, participant="001", mode="lab", run=1)
    simulate_attempt(
        data_directory, "robot", *robot_settings, "first_treatment=fundamental", participant="002", mode="lab"
    )
    portfolio_attempt = simulate_attempt(
        data_directory, "portfolio", "trials=6", "observe_trials=2", participant="002", mode="lab"
    )
    simulate_attempt(data_directory, "robot", "trials=20", participant="sim1", simulated=True)

    def collect_results():
        return run_cli("qc", data_directory, "--no-plots"), run_cli("pay", "--data", data_directory)

    snapshot, log_files = collect_results(), read_directory_files(data_directory)
    for option in (["--mode", "scanner"], ["--name", "new"], ["--task", "robot"]):
        assert f"{option[0]} does not fit" in run_cli("init", tmp_path, *option)[1]
    assert "`data`" in run_cli("init", data_directory)[1]
    assert run_cli("init", tmp_path)[0] == 0
    study = load_study_config(tmp_path)
    assert (study.settings.name, study.settings.mode, list_participants(study)) == (
        "ageing",
        "lab",
        ["001", "002"],
    )
    assert study.get_protocol("robot") == load_protocol("robot", settings=robot_settings)
    assert study.get_protocol("portfolio") == portfolio_attempt.meta.protocol  # with another seed name
    assert collect_results() == snapshot and read_directory_files(data_directory) == log_files


def test_init_lists_relabelled_participant_under_new_id(tmp_path):
    simulate_attempt(tmp_path / "data", "robot", "trials=3", participant="7", mode="lab")
    run_cli("correct", tmp_path / "data/sub-7", "--participant", "007", "--reason", "mistyped")
    assert run_cli("init", tmp_path)[0] == 0
    assert list_participants(load_study_config(tmp_path)) == ["007"]


@pytest.mark.parametrize("path", ["E:\\backup", "E:\\ageing", "C:\\Users"])
def test_backup_path_with_backslash_raises_with_hint(tmp_path, path):
    (tmp_path / "study.toml").write_text(f'name = "a"\nmode = "lab"\nbackup = "{path}"')
    with pytest.raises(InputError, match="forward slashes"):
        load_study_config(tmp_path)
