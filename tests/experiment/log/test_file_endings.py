"""The endings of an attempt's files, and the parsers that must agree with them."""

from pathlib import Path

import pytest

from experiment.devices.recorders.interface import AttemptInfo
from experiment.log.file_endings import CORE_ENDINGS, RESERVED_ENDINGS, insert_suffix
from experiment.log.format import parse_log_name
from experiment.transfer.log_files import split_into_log_sets_and_other_paths

STEM = "sub-7_task-robot_mode-lab_run-2_attempt-3"


@pytest.mark.parametrize("suffix", ["", " (1)"])
@pytest.mark.parametrize("ending", RESERVED_ENDINGS)
def test_every_file_moves_with_its_log_and_only_core_files_identify_it(ending, suffix):
    name = f"{STEM}_{insert_suffix(ending, suffix)}"
    [log], _ = split_into_log_sets_and_other_paths(Path(), [name])
    assert (list(log.files), log.get_relative_path(ending)) == ([ending], name)
    expected_parts = ("7", 1, "robot", "lab", 2, 3, suffix) if ending in CORE_ENDINGS else None
    assert parse_log_name(name) == expected_parts


@pytest.mark.parametrize("ending", RESERVED_ENDINGS)
def test_recorder_gets_no_path_of_a_log_file(ending):
    with pytest.raises(ValueError, match="the log's own"):
        AttemptInfo("", "7", 1, "robot", "lab", 2, Path(), STEM).get_path(ending)
