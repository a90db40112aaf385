"""Rejecting or sanitizing results files that the practice page cannot have written."""

import json
import shutil

import pytest

from experiment.log.index import load_index
from experiment.transfer import merge_logs_and_participant_tables
from params.errors import InputError
from tests.fixtures.practice_results import SimulatedBrowser, create_short_study, rewrite_with_valid_checksum
from tests.fixtures.studies import read_directory_files

ROBOT, PORTFOLIO = (f"sub-007_task-{task}_mode-practice_run-1_attempt-" for task in ("robot", "portfolio"))
FORMULA = '=HYPERLINK("<b>x</b>\x1b[2J")'


@pytest.fixture(scope="module")
def valid_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("valid")
    browser = SimulatedBrowser(directory / "browser", create_short_study(directory / "study"))
    return browser.run(close_at_trial=4).run(resume=True).run("portfolio").save()


@pytest.fixture
def path(tmp_path, valid_file):
    return shutil.copyfile(valid_file, tmp_path / valid_file.name)


@pytest.fixture
def study(tmp_path):
    return create_short_study(tmp_path / "study", "007", "008")


def assert_rejected_without_writing(path, study, expected_message):
    expected_files = read_directory_files(path.parent)
    with pytest.raises(InputError, match=expected_message) as error:
        merge_logs_and_participant_tables(path, study.data_directory)
    assert read_directory_files(path.parent) == expected_files and not study.data_directory.exists()
    assert "\x1b" not in str(error.value) and len(str(error.value)) < 1000


def set_json_value(name, key_path, value):
    def edit(values):
        content = parent = json.loads(values["files"][name])
        *parent_keys, last_key = key_path.split(".")
        for key in parent_keys:
            parent = parent[key]
        parent[last_key] = value
        values["files"][name] = json.dumps(content)

    return edit


def set_cell(name, row_number, column, text):
    def edit(values):
        lines = [line.split(",") for line in values["files"][name].splitlines()]
        lines[row_number][lines[0].index(column)] = text
        values["files"][name] = "".join(",".join(cells) + "\n" for cells in lines)

    return edit


def edit_lines(name, transform):
    return lambda values: values["files"].update(
        {name: "".join(transform(values["files"][name].splitlines(True)))}
    )


def rename_files(old, new):
    return lambda values: values.update(
        files={name.replace(old, new): text for name, text in values["files"].items()}
    )


def remove_files(prefix):
    return lambda values: values.update(
        files={name: text for name, text in values["files"].items() if not name.startswith(prefix)}
    )


def add_file(name):
    return lambda values: values["files"].update({name: "{}"})


def claim_other_participant(values):
    files = {
        name: text.replace("sub-007", "sub-008").replace('"007"', '"008"')
        for name, text in values["files"].items()
    }
    values.update(participant="008", files=files)
    rename_files("007", "008")(values)


META, TRIALS, INPUTS, END = (
    f"{PORTFOLIO}1_{name}" for name in ("meta.json", "trials.csv", "inputs.csv", "end.json")
)
EDITS = {
    "other study": (lambda values: values.update(study_name=FORMULA), "another study"),
    "other seed name": (set_json_value(META, "protocol.study", "memory"), "another study"),
    "newer format": (lambda values: values.update(format=99), "newer risklearn"),
    "unplanned visit": (lambda values: values.update(visit=3), "`visits` = 2"),
    "other visit": (lambda values: values.update(visit=2), "not a log of sub-007, visit 2"),
    "path as ID": (lambda values: values.update(participant="../007"), "not an ID"),
    "no files": (remove_files(""), "holds no practice"),
    "many files": (
        lambda values: values.update(files=dict.fromkeys(map(str, range(1001)), "")),
        "limit is 1000",
    ),
    "real mode in name": (rename_files("mode-practice", "mode-scanner"), "only practice"),
    "real mode in meta": (set_json_value(META, "spec.mode", "lab"), "`spec`"),
    "real mode in cell": (set_cell(TRIALS, 1, "mode", "lab"), "`mode` 'lab'"),
    "other participant's name": (add_file(META.replace("007", "008")), "not a log of sub-007"),
    "other participant's seed": (claim_other_participant, "`spec`"),
    "parent path": (add_file(f"../{META}"), "not the name of a log"),
    "absolute path": (add_file(f"/{META}"), "not the name of a log"),
    "path in suffix": (add_file(f"{PORTFOLIO}1_meta./../../x.json"), "not the name of a log"),
    "path before ending": (add_file(f"{PORTFOLIO}1_meta./../x_meta.json"), "not the name of a log"),
    "padded number": (add_file(f"{PORTFOLIO}01_meta.json"), "not the name of a log"),
    "record": (add_file("sub-007_record-payment-ab.json"), "not the name of a log"),
    "tombstone": (add_file("sub-008_withdrawn.json"), "not the name of a log"),
    "unplanned run": (
        rename_files("portfolio_mode-practice_run-1", "portfolio_mode-practice_run-99"),
        "runs 1 to",
    ),
    "missing attempt": (remove_files(f"{ROBOT}1"), "lacks attempt 1"),
    "missing file": (remove_files(END), f"lacks {END}"),
    "seed": (set_json_value(META, "seed", 1), "`seed`"),
    "resume of nothing": (set_json_value(META, "resumes", 1), "resumes no attempt"),
    "resume with gap": (set_json_value(f"{ROBOT}2_meta.json", "first_trial", 6), "`first_trial`"),
    "sequence number": (set_json_value(META, "sequence_number", 10**30), "`sequence_number`"),
    "start time": (set_json_value(META, "started", FORMULA), "`started`"),
    "unknown key": (set_json_value(META, FORMULA, 1), "Extra inputs"),
    "module as task": (set_json_value(META, "protocol.task", "os\x1b"), "Unknown task"),
    "long run": (set_json_value(META, "protocol.observe_trials", 10_000), "limit is 1000"),
    "absurd run": (set_json_value(META, "protocol.trials", 10**12), "invalid 'protocol.trials'"),
    "zero variance": (
        set_json_value(META, "protocol.practice_runs", [{"sd_sun": 1e-300, "sd_wind": 1e-300, "mean": 0}]),
        "cannot be regenerated",
    ),
    "nested meta": (edit_lines(META, lambda _: "[" * 99_000), "nested too deeply|not JSON"),
    "long meta": (edit_lines(META, lambda lines: [*lines, " " * 100_000]), "longer than"),
    "stimulus": (set_cell(TRIALS, 4, "sun", "1.5"), "trial 4 .* `sun` '1.5', where its seed gives"),
    "portfolio response": (set_cell(TRIALS, 4, "w_sun", "1.9"), "trial 4 .* `portfolio`"),
    "robot response": (set_cell(f"{ROBOT}1_trials.csv", 1, "learning_rate", "1.0"), "trial 2 .* `robot`"),
    "response while observing": (set_cell(TRIALS, 1, "w_sun", "1.0"), "gives nothing"),
    "formula as time": (set_cell(TRIALS, 4, "choice_onset", "-1+cmd"), "not a valid number"),
    "formula as column": (set_cell(TRIALS, 0, "presses", FORMULA), "does not have the columns"),
    "formula as key": (set_cell(INPUTS, 1, "key", FORMULA), "not an event"),
    "key without role": (set_json_value(META, "site.left_keys", ["q"]), "not an event"),
    "removed row": (edit_lines(TRIALS, lambda lines: lines[:3] + lines[4:]), "`trial` '4'"),
    "removed last row": (edit_lines(TRIALS, lambda lines: lines[:-1]), "has 7 rows"),
    "added row": (edit_lines(TRIALS, lambda lines: [*lines, lines[-1]]), "has 9 trials"),
    "cut row": (edit_lines(TRIALS, lambda lines: [*lines[:-1], lines[-1][:40]]), "line 9 .* cells"),
    "false completion": (set_json_value(f"{ROBOT}1_end.json", "status", "completed"), "has 3 rows"),
    "absurd time": (set_json_value(END, "time", 1e300), "beyond the limit"),
}


@pytest.mark.parametrize("name", EDITS)
def test_merge_edit_with_recomputed_checksum_is_rejected(path, study, name):
    edit, expected_message = EDITS[name]
    rewrite_with_valid_checksum(path, edit)
    assert_rejected_without_writing(path, study, expected_message)


CORRUPTIONS = {
    "edited": (lambda text: text.replace("completed", "closed", 1), "checksum"),
    "truncated": (lambda text: text[: len(text) // 2], "truncated"),
    "empty": (lambda _: "", "truncated"),
    "oversized": (lambda text: text + " " * 5_000_000, "limit of 5 MB"),
    "nested": (lambda _: "[" * 2_000_000, "nested too deeply"),
    "long integer": (lambda text: text.replace('"visit": 1', f'"visit": {"9" * 9999}', 1), "not JSON"),
    "array": (lambda _: "[]", "not a JSON object"),
    "other program": (lambda _: '{"trials": []}', "another program"),
}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_merge_damaged_file_is_rejected(path, study, name):
    transform, expected_message = CORRUPTIONS[name]
    path.write_text(transform(path.read_text()))
    assert_rejected_without_writing(path, study, expected_message)


def test_merge_practice_page_instead_of_results_is_rejected(tmp_path, study):
    (page := tmp_path / "practice.html").write_text("<!doctype html><p>risklearn practice results")
    assert_rejected_without_writing(page, study, "not a results file")


def test_merge_task_that_study_lacks_is_rejected(path, study):
    study.file.write_text(f'tasks = ["robot"]\n{study.file.read_text()}')
    assert_rejected_without_writing(path, study, "has the portfolio task")


def test_merge_untrusted_paths_ids_and_texts_are_dropped_or_sanitized(path, study):
    meta_values = {
        **dict.fromkeys(("files.params", "files.site", "site.font", "site.serial_port"), "/untrusted/file"),
        **dict.fromkeys(("attempt_id", "previous_attempt_id", "computer_id", "deviation"), "untrusted"),
        **dict.fromkeys(("record_ids", "replaced_attempt_ids", "practice_attempt_ids"), ("untrusted",)),
        "site.language": "/untrusted/fr.toml",
        "accommodations": {"untrusted": 1},
        "software": {FORMULA: FORMULA},
    }
    edits = [
        *(set_json_value(META, key, value) for key, value in meta_values.items()),
        set_json_value(END, "detail", FORMULA),
        set_json_value(END, "unplugged", [{"device": "untrusted", "time": 1, "back": None}]),
        set_json_value(f"{PORTFOLIO}1_intro.json", "quiz_errors", {FORMULA: 1}),
    ]
    for edit in edits:
        rewrite_with_valid_checksum(path, edit)
    merge_logs_and_participant_tables(path, study.data_directory)
    content = b"".join(read_directory_files(study.data_directory).values())
    assert [text for text in (b"untrusted", b"=", b"<", b"u001b") if text in content] == []
    attempt = load_index(study.data_directory).attempts[0]
    assert (attempt.meta.site.language, attempt.end.detail) == ("fr.toml", "HYPERLINK(bx/b2J)")
