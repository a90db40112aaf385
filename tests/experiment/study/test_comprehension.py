"""The comprehension check on simulated practice runs and instruction logs."""

import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from analysis.synthetic.agent import ModelAgent
from experiment.study.comprehension import evaluate_comprehension
from experiment.study.corrections import record_and_apply_corrections
from params.protocol import load_protocol
from tests.fixtures.computers import update_json
from tests.fixtures.instruction_records import write_instruction_record
from tools.virtual_runs import respond_randomly, simulate_attempt


def build_learning_agent():
    return ModelAgent("correlation", load_protocol("portfolio"), noise=0.1, is_practice=True)


def build_inverted_agent():
    learning_agent = build_learning_agent()
    return lambda stimulus: 1 - learning_agent(stimulus)


def simulate_practice(data_directory, agent, task="portfolio", *protocol_settings, **options):
    return simulate_attempt(data_directory, task, *protocol_settings, mode="practice", agent=agent, **options)


def evaluate_level_and_text(data_directory, task="portfolio", participant="001", **options):
    comprehension = evaluate_comprehension(data_directory, participant, task, **options)
    assert bool(comprehension.advice) == (comprehension.level != "pass") and comprehension.headline
    return comprehension.level, " ".join([comprehension.headline, *comprehension.lines, comprehension.advice])


def test_comprehension_uses_only_practice_of_the_participant_task_and_visit(tmp_path):
    assert evaluate_comprehension(tmp_path / "absent", "001", "robot") is None
    simulate_attempt(tmp_path, "robot", "trials=2", mode="lab")
    simulate_practice(tmp_path, respond_randomly, "robot", simulated=True)
    simulate_practice(tmp_path, respond_randomly, "robot", participant="002")
    simulate_practice(tmp_path, respond_randomly, "portfolio", "trials=2")
    simulate_practice(tmp_path, respond_randomly, "robot", visit=2)
    assert evaluate_comprehension(tmp_path, "001", "robot") is None
    assert evaluate_comprehension(tmp_path, "001", "robot", visit=2)


@pytest.mark.parametrize(
    ("build_agent", "level", "expected_text"),
    [
        (build_learning_agent, "pass", "without looking"),
        (build_inverted_agent, "fail", "the wrong way"),
        (lambda: None, "fail", "never moved"),
        (lambda: lambda _: 2, "fail", "explaining again"),
    ],
)
def test_comprehension_level_compares_the_score_with_its_null_distribution(
    tmp_path, build_agent, level, expected_text
):
    write_instruction_record(simulate_practice(tmp_path, build_agent()))
    actual_level, text = evaluate_level_and_text(tmp_path)
    assert actual_level == level and expected_text in text


@pytest.mark.parametrize(
    ("record_options", "level", "expected_text"),
    [
        ({"errors": (0, 2, 0, 0)}, "pass", "2 wrong answers (on: b)"),
        ({"errors": (1, 0, 0, 2)}, "warn", "3 wrong answers (on: a, d)"),
        ({"skipped": ["buttons.left"]}, "pass", "No exercise or question was skipped"),
        ({"skipped": ["robot.tutorial.far", "robot.quiz.c"]}, "warn", "1 exercise (far) and 1 quiz question"),
        ({"kind": "reminder", "errors": ()}, "warn", "no record of the instructions"),
    ],
)
def test_comprehension_reports_quiz_errors_and_skipped_steps(tmp_path, record_options, level, expected_text):
    write_instruction_record(simulate_practice(tmp_path, respond_randomly, "robot"), **record_options)
    actual_level, text = evaluate_level_and_text(tmp_path, "robot")
    assert actual_level == level and expected_text in text


def test_comprehension_does_not_report_a_skipped_quiz_as_error_free(tmp_path):
    write_instruction_record(
        simulate_practice(tmp_path, respond_randomly, "robot"),
        skipped=[f"robot.quiz.{topic}" for topic in "abcd"],
    )
    assert "no wrong answer" not in evaluate_level_and_text(tmp_path, "robot")[1]


@pytest.mark.parametrize(
    ("options", "level", "expected_text"),
    [
        ({"agent": respond_randomly}, "pass", "performance is not judged"),
        ({"agent": None}, "warn", "never moved"),
        ({"agent": lambda _: 0}, "warn", "near 0"),
        ({"agent": respond_randomly, "stop_at": 15}, "warn", "stopped early"),
        ({"agent": respond_randomly, "stop_at": 0}, "warn", "before the first response"),
    ],
)
def test_comprehension_of_demonstration_run_reports_only_slider_use(tmp_path, options, level, expected_text):
    write_instruction_record(simulate_practice(tmp_path, task="robot", **options))
    actual_level, text = evaluate_level_and_text(tmp_path, "robot")
    assert actual_level == level and expected_text in text


@pytest.mark.parametrize(("key", "side"), [("1", "left"), ("2", "right")])
def test_comprehension_warns_of_one_button_throughout_the_demonstration(tmp_path, key, side):
    def schedule_presses(backend, _plan):
        for index in range(200):
            backend.schedule_simulated_key_press(index * 0.35, key, 0.05)

    write_instruction_record(
        simulate_practice(tmp_path, None, "robot", before=schedule_presses, refresh_rate=20)
    )
    level, text = evaluate_level_and_text(tmp_path, "robot")
    assert level == "warn" and f"only ever moved to the {side}" in text


@pytest.mark.parametrize(
    ("fields", "level", "expected_text"),
    [
        ({"exercise_errors": {"robot.a": 1, "robot.b": 0}}, "pass", "1 wrong answer (on: a)"),
        ({"exercise_errors": {"robot.a": 1, "robot.b": 1}}, "warn", "exercises took several tries"),
        ({"unsolved": ["robot.quiz.goal"]}, "warn", "solution had to be shown (on: goal)"),
        ({"unsolved": ["buttons.left"]}, "warn", "no press of: left"),
    ],
)
def test_comprehension_reports_exercise_errors_and_unsolved_steps(tmp_path, fields, level, expected_text):
    attempt = write_instruction_record(simulate_practice(tmp_path, respond_randomly, "robot"))
    update_json(attempt.get_path("intro.json"), **fields)
    actual_level, text = evaluate_level_and_text(tmp_path, "robot")
    assert actual_level == level and expected_text in text


@pytest.mark.parametrize(
    ("task", "build_agent", "level"),
    [
        ("portfolio", build_learning_agent, "pass"),
        ("portfolio", lambda: None, "warn"),
        ("robot", lambda: respond_randomly, "pass"),
    ],
)
def test_comprehension_accepts_a_refresher_without_earlier_logs(tmp_path, task, build_agent, level):
    attempt = simulate_practice(tmp_path, build_agent(), task, visit=2)
    write_instruction_record(attempt, errors=(), kind="refresher")
    assert evaluate_level_and_text(tmp_path, task, visit=2)[0] == level


def test_comprehension_of_resumed_run_equals_that_of_uninterrupted_run(tmp_path):
    responses = write_instruction_record(
        simulate_practice(tmp_path / "uninterrupted", build_learning_agent())
    ).trials["w_sun"]
    write_instruction_record(simulate_practice(tmp_path, build_learning_agent(), stop_at=200))
    assert "too little practice" in evaluate_level_and_text(tmp_path)[1]
    simulate_practice(tmp_path, lambda stimulus: responses[stimulus["trial"] - 1], resume=True)
    assert evaluate_level_and_text(tmp_path) == evaluate_level_and_text(tmp_path / "uninterrupted")


def test_comprehension_uses_the_latest_practice_from_run_1(tmp_path):
    write_instruction_record(simulate_practice(tmp_path, build_inverted_agent()), errors=(3, 3, 3, 3))
    simulate_practice(tmp_path, build_inverted_agent())
    assert evaluate_level_and_text(tmp_path)[0] == "fail"
    write_instruction_record(simulate_practice(tmp_path, build_learning_agent(), run=1))
    level, text = evaluate_level_and_text(tmp_path)
    assert level == "pass" and "(practice run 1)" in text
    simulate_practice(tmp_path, None, run=1, stop_at=100)
    assert evaluate_level_and_text(tmp_path) == (level, text)


def test_comprehension_passes_late_improvement_and_warns_on_late_decline(tmp_path):
    write_instruction_record(simulate_practice(tmp_path / "late", build_inverted_agent()))
    simulate_practice(tmp_path / "late", build_learning_agent())
    level, text = evaluate_level_and_text(tmp_path / "late")
    assert level == "pass" and "In run 2 alone" in text
    write_instruction_record(simulate_practice(tmp_path, build_learning_agent()))
    simulate_practice(tmp_path, build_learning_agent())
    simulate_practice(tmp_path, None)
    level, text = evaluate_level_and_text(tmp_path)
    assert level == "warn" and "not in the last run" in text


def test_comprehension_uses_the_latest_practice_after_the_clock_was_set_back(tmp_path):
    for agent, started in (
        (None, "2027-01-04T10:00:00+00:00"),
        (respond_randomly, "2027-01-03T09:00:00+00:00"),
    ):
        update_json(
            write_instruction_record(simulate_practice(tmp_path, agent, "robot", run=1)).get_path(
                "meta.json"
            ),
            started=started,
        )
    assert evaluate_level_and_text(tmp_path, "robot")[0] == "pass"


def test_comprehension_follows_relabeled_practice(tmp_path):
    record_and_apply_corrections(
        [write_instruction_record(simulate_practice(tmp_path, build_learning_agent()))], owner="007"
    )
    assert evaluate_comprehension(tmp_path, "001", "portfolio") is None
    assert evaluate_level_and_text(tmp_path, participant="007")[0] == "pass"


@pytest.mark.parametrize("file_suffix", ["meta.json", "trials.csv"])
def test_comprehension_names_a_damaged_file_and_evaluates_the_other_runs(tmp_path, file_suffix):
    write_instruction_record(simulate_practice(tmp_path, build_learning_agent()))
    file = simulate_practice(tmp_path, build_learning_agent()).get_path(file_suffix)
    file.write_bytes(file.read_bytes()[:900])
    level, text = evaluate_level_and_text(tmp_path)
    assert level == "warn" and file.name in text and "(practice run 1)" in text


@settings(max_examples=60)
@example(file_suffix="trials.csv", task="portfolio", seed=17)  # a number that ends in NUL bytes
@given(
    file_suffix=st.sampled_from(["meta.json", "trials.csv", "end.json", "intro.json", "record"]),
    task=st.sampled_from(["portfolio", "robot"]),
    seed=st.integers(0, 1000),
)
def test_comprehension_with_any_damaged_file_does_not_raise(file_suffix, task, seed):
    generator = random.Random(seed)
    with tempfile.TemporaryDirectory() as directory:
        attempt = write_instruction_record(
            simulate_practice(Path(directory), respond_randomly, task, "trials=3")
        )
        (record_file,) = record_and_apply_corrections([attempt], operator="AB")
        file = record_file if file_suffix == "record" else attempt.get_path(file_suffix)
        content = file.read_bytes()
        start = generator.randrange(len(content))
        remainder = content[start + generator.choice((1, 20, 10_000)) :]
        file.write_bytes(content[:start] + generator.choice((b"", b"x", b"\0\0", b",")) + remainder)
        if seed % 10 == 0:
            file.unlink()
        assert evaluate_level_and_text(Path(directory), task)[0] in ("pass", "warn")
