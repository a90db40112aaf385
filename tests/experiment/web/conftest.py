import pytest

from params.study import load_study_config

STUDY_TOML = """
name = "home"
mode = "lab"
visits = 2

[portfolio]
practice_trials = 3
observe_trials = 2
refresher_trials = 2
jitter = [1, 1]
choice_duration = 2
outcome_duration = 1
practice_runs = [{ sd_sun = 12, sd_wind = 24, mean = 45 }, { sd_sun = 28, sd_wind = 14, mean = 60 }]

[robot]
practice_trials = 6
refresher_trials = 3
switch_every = 4
"""


@pytest.fixture
def study(tmp_path):
    """A study with two portfolio practice runs of 3 trials, and a robot demonstration of 6."""
    (directory := tmp_path / "study").mkdir()
    (directory / "study.toml").write_text(STUDY_TOML)
    (directory / "participants.tsv").write_text(
        "participant_id\tgroup\nsub-001\tpatient\nsub-XY42\tcontrol\n"
    )
    return load_study_config(directory)
