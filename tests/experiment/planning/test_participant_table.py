"""Parsing and editing `participants.tsv` in the formats in which researchers save it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from experiment.planning.participants import load_participants_table
from experiment.study.enrollment import enroll_or_update_participant
from params.errors import InputError
from params.study import StudyConfig
from tests.fixtures.studies import list_participants, load_participant_rows

CLEAN_TABLE = "participant_id\tage\tgroup\nsub-007\t31\tâgé\nsub-P2\tn/a\tyoung\n"
EXPECTED_ROWS = {"007": {"age": "31", "group": "âgé"}, "P2": {"group": "young"}}
CONTENT_BY_FORMAT = {
    "clean": CLEAN_TABLE.encode(),
    "windows": CLEAN_TABLE.replace("\n", "\r\n").encode("cp1252"),
    "unicode text": CLEAN_TABLE.replace("\n", "\r\n").encode("utf-16"),
    "csv utf-8": CLEAN_TABLE.replace("\t", ";").encode("utf-8-sig"),
    "old mac, no last newline": CLEAN_TABLE.strip().replace("\n", "\r").replace("\t", ",").encode(),
    **{f"missing as {text}": CLEAN_TABLE.replace("n/a", text).encode() for text in ("NA", "n.a.", "-")},
    "title": f"Participants\n\n{CLEAN_TABLE}".encode(),
    "empty rows and columns": (CLEAN_TABLE.replace("\n", "\t\t\n\t\t\t\t\n")).encode(),
    "typed": CLEAN_TABLE.replace("participant_id", "Participant ID").replace("sub-007", " Sub-007 ").encode(),
    "bare and quoted": CLEAN_TABLE.replace("sub-007", '"007"').replace("sub-P2", "P2").encode(),
}


def create_study(directory, table_content=None):
    study = StudyConfig(directory, {"name": "ageing", "mode": "lab"})
    if table_content is not None:
        study.participants_file.write_bytes(
            table_content if isinstance(table_content, bytes) else table_content.encode()
        )
    return study


@pytest.mark.parametrize("content", CONTENT_BY_FORMAT.values(), ids=CONTENT_BY_FORMAT)
def test_table_in_any_saved_format_is_parsed_and_keeps_its_bytes_on_enrollment(tmp_path, content):
    study = create_study(tmp_path, content)
    assert load_participant_rows(study) == EXPECTED_ROWS
    assert load_participants_table(study).columns == ["age", "group"]
    enroll_or_update_participant(study, "008", {"Group": "très; âgé,\tvraiment"})
    assert load_participant_rows(study) == EXPECTED_ROWS | {"008": {"group": "très; âgé, vraiment"}}
    assert study.participants_file.read_bytes().startswith(content.rstrip(b"\t\n"))


@pytest.mark.parametrize("content", CONTENT_BY_FORMAT.values(), ids=CONTENT_BY_FORMAT)
def test_enrollment_with_new_column_and_non_latin_text_keeps_all_values(tmp_path, content):
    study = create_study(tmp_path, content)
    enroll_or_update_participant(study, "008", {"site": "東京"})
    assert load_participant_rows(study) == EXPECTED_ROWS | {"008": {"site": "東京"}}


@pytest.mark.parametrize("content", [None, "", "\ufeff\r\n", "participant_id\n"])
def test_empty_table_has_no_participants_until_enrollment(tmp_path, content):
    study = create_study(tmp_path, content)
    assert list_participants(study) == []
    enroll_or_update_participant(study, "007")
    assert study.participants_file.read_text() == "participant_id\nsub-007\n"


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("name\tage\nAnn\t3\n", "no column `participant_id`"),
        (CLEAN_TABLE + "sub-7\t1\tx\n", "line 4: 7 differs from 007"),
        (CLEAN_TABLE + "sub-007\t1\tx\n", "line 4: sub-007 is listed twice"),
        (CLEAN_TABLE + "\t1\tx\n", "line 4: '' is not a participant ID"),
        (CLEAN_TABLE + "1.00E+05\t1\tx\n", "line 4: '1.00E.05' is not"),
        (CLEAN_TABLE + "Total\t31\t\n", "line 4: 'Total' is not"),
        (CLEAN_TABLE + "sub-9\t1\tx\ty\n", "line 4: more cells"),
        (CLEAN_TABLE + 'sub-9\t1\t"x\nsub-10\t2\ty\n', "line 4: a quotation mark"),
        ("participant_id\tage\tAge\n", "two columns are called `age`"),
        ("x" * 5_000_001, "larger than the limit"),
        (b"PK\x03\x04\x14\x00\x06\x00\x08\x00\x00\x00!\x00b\xee\x9dh^\x01", "text"),
    ],
    ids=lambda value: value[-12:],
)
def test_malformed_table_raises_with_the_cause_and_is_unchanged(tmp_path, content, expected_error):
    study = create_study(tmp_path, content)
    content_before = study.participants_file.read_bytes()
    with pytest.raises(InputError, match=expected_error):
        enroll_or_update_participant(study, "100")
    assert study.participants_file.read_bytes() == content_before


def test_table_with_dropped_leading_zeros_is_rejected(tmp_path):
    study = create_study(tmp_path, "participant_id\n7\n8\n")
    assert list_participants(study) == ["7", "8"]
    (study.data_directory / "sub-007").mkdir(parents=True)
    with pytest.raises(InputError, match="write each ID in full, such as sub-007"):
        list_participants(study)


def test_enrollment_of_id_similar_to_table_or_logs_is_rejected(tmp_path):
    study = create_study(tmp_path, CLEAN_TABLE)
    (study.data_directory / "sub-012").mkdir(parents=True)
    for invalid_id, expected_error in {"7": "'007'", "p2": "'P2'", "12": "'012'", "a b": "letters"}.items():
        with pytest.raises(InputError, match=expected_error):
            enroll_or_update_participant(study, invalid_id)
    enroll_or_update_participant(study, "012")
    assert list_participants(study) == ["007", "P2", "012"]


@example(text=".", file_format="clean")
@given(
    text=st.text(st.sampled_from('=+-@"\t\n\r;,\\\0\u2028 1.aé東'), max_size=8),
    file_format=st.sampled_from(list(CONTENT_BY_FORMAT)),
)
def test_enrollment_stores_arbitrary_text_as_one_cell_without_formula(tmp_path_factory, text, file_format):
    study = create_study(tmp_path_factory.mktemp("study"), CONTENT_BY_FORMAT[file_format])
    enroll_or_update_participant(study, "1", {"age": "99", "group": text})
    rows = load_participant_rows(study)
    assert rows == EXPECTED_ROWS | {"1": rows["1"]} and rows["1"]["age"] == "99"
    cell = rows["1"].get("group", "")
    words = text.replace("\0", " ").split()
    assert cell.removeprefix("'").split() == words if cell else words in ([], ["."], ["-"])  # missing values
    assert not cell.startswith(tuple("=+-@")) or abs(float(cell.replace(",", "."))) >= 0


def test_enrollment_with_table_locked_by_excel_raises_and_leaves_it_unchanged(tmp_path, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError(13, "The process cannot access the file")

    study = create_study(tmp_path, CLEAN_TABLE)
    monkeypatch.setattr(Path, "replace", raise_permission_error)
    with pytest.raises(InputError, match="open in Excel"):
        enroll_or_update_participant(study, "008")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [CLEAN_TABLE.encode()]


def test_concurrent_enrollments_are_all_stored(tmp_path):
    study, participants = create_study(tmp_path), list("abcdef")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda participant: enroll_or_update_participant(study, participant), participants))
    assert sorted(list_participants(study)) == participants


def test_enrollment_import_does_not_load_pandas():
    script = "import sys, experiment.study.enrollment; sys.exit('pandas' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", script]) == 0


@pytest.mark.parametrize("marker", ["-", " NA ", "n.a.", "n/a", ""])
def test_enrollment_with_a_missing_value_marker_leaves_the_cell_empty(tmp_path, marker):
    study = create_study(tmp_path, CLEAN_TABLE)
    enroll_or_update_participant(study, "008", {"age": marker, "group": "young"})
    assert load_participant_rows(study)["008"] == {"group": "young"}
