"""The `[[ratings]]` tables of study.toml."""

import re

import pytest

from params.errors import InputError
from params.study import load_study_config
from tests.fixtures.ratings import format_rating_table
from tests.fixtures.studies import create_test_study

TABLE = format_rating_table()


def load_ratings(directory, text):
    header = "name = 'a'\nmode = 'lab'\ntasks = 'robot'\n[robot]\ntrials = 12\n"
    (directory / "study.toml").write_text(header + text, encoding="utf-8")
    return load_study_config(directory).settings.ratings


def test_new_study_has_no_ratings(tmp_path):
    assert create_test_study(tmp_path).settings.ratings == ()


def test_labels_are_spread_evenly_from_the_lowest_value(tmp_path):
    [rating] = load_ratings(tmp_path, TABLE.replace("[1, 7]", "[-3, 3]").replace('"Very"', '"Some", "Very"'))
    assert rating.map_values_to_labels("en") == {-3: "Not at all", 0: "Some", 3: "Very"}


def test_case_spaces_and_decomposed_letters_are_normalized(tmp_path):
    text = format_rating_table("Effort", 'AFTER = " Task"').replace("How much", " Wie  mu\u0308de")
    [rating] = load_ratings(tmp_path, text.replace(".en", ".DE"))
    assert (rating.name, rating.after, rating.question) == ("effort", "task", {"de": "Wie müde Effort?"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("[[ratings]]", "[ratings]"), "in double brackets"),
        (TABLE.replace("[[ratings]]", "[[rating]]"), "Did you mean `ratings`?"),
        (TABLE + TABLE + "aftr = 'task'", "number 2: unknown key `aftr`. Did you mean `after`?"),
        (TABLE + TABLE, "number 2: `name` = 'effort' is taken"),
        (TABLE + "tr = 1.5", "unknown key `tr`"),
        (format_rating_table("my effort"), "`name` = 'my effort': expected ASCII letters"),
        (format_rating_table("Visit"), "none of participant, participant_id, visit"),
        (TABLE.replace("question.en", "question"), "as in `question.en`"),
        (TABLE + "question.de = 'Wie?'", "give both `question.de` and `labels.de`"),
        (TABLE + "question.de = 'Wie?'\nlabels.de = ['a', 'b', 'c']", "differs in length between languages"),
        (TABLE.replace("[1, 7]", "[7, 1]"), "`scale` = [7, 1]: expected the lowest"),
        (TABLE.replace("[1, 7]", "[0, 100]"), "`scale` = [0, 100]: expected the lowest"),
        (TABLE.replace("[1, 7]", "7"), "`scale` = 7: expected the lowest"),
        (TABLE.replace('"Not at all", ', ""), "length of 1. Labels are spread evenly over the 7 points"),
        (TABLE.replace("Very", " "), "the text is empty"),
        (TABLE.replace("Very", "Good\\bad"), "control character"),
        (TABLE.replace("Very", "x" * 46), "at most 45 characters"),
        (TABLE + "after = 'visit'\ntask = 'robot'", "`task` cannot be combined"),
        (TABLE + "task = 'portfolio'", "not among the study's `tasks`: robot"),
    ],
)
def test_invalid_rating_raises_an_error_that_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_ratings(tmp_path, text)
