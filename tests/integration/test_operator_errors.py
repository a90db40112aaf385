"""Seeded studies with every kind of operator error. All commands must use the ground-truth trials."""

import json
import random
import re
import shutil
from collections import Counter
from dataclasses import dataclass, field

import pandas as pd
import pytest

from tools.study_driver import parse_suggested_commands, run_cli, simulate_kill, simulate_scanner_attempt

SETTINGS_BY_TASK = {"robot": ("trials=30", "paid_trials=30"), "portfolio": ("trials=30", "observe_trials=2")}
MODELS = {"robot": "fixed", "portfolio": "correlation"}
STUDY_NAME = "messy"
# Participant, visit and run.
ONE_VISIT_RUNS = [(participant, 1, run) for participant in ("001", "002") for run in (1, 2)]
TWO_VISIT_RUNS = [("001", 1, 1), ("001", 1, 2), ("001", 2, 1), ("002", 1, 1), ("002", 2, 1)]


@dataclass
class RunGroundTruth:
    """The attempts and trials that every command should use for one run."""

    attempts: list
    has_failed: bool = False
    missed_trials: set = field(default_factory=set)

    @property
    def shown_trials(self):
        rows = pd.concat([attempt.trials for attempt in self.attempts])
        rows = rows[rows["phase"] == "choice"] if "phase" in rows else rows
        return rows[~rows["trial"].isin(self.missed_trials)]

    @property
    def scored_trials(self):
        return self.shown_trials[self.shown_trials["after_resume"] == 0]


def simulate_run_with_error(data_directory, task, participant, visit, run_number, generator):
    """Simulate one run in a randomly chosen scenario, and return its ground truth."""

    def simulate(*settings, **options):
        options = {"participant": participant, "visit": visit, "run": run_number} | options
        return simulate_scanner_attempt(
            data_directory,
            task=task,
            settings=(*SETTINGS_BY_TASK[task], f"study={STUDY_NAME}", *settings),
            **options,
        )

    stop_time = generator.uniform(45, 75)
    scenarios = ["clean", "stop", "kill", "freeze", "stall", "repeat", "test run", "restart", "failed"]
    if (data_directory.parent / "study.toml").exists():
        scenarios += ["other protocol"] * 3
    match generator.choice(scenarios):
        case "stop":
            return RunGroundTruth([simulate(stop_at=stop_time), simulate(resume=True)])
        case "kill":
            return RunGroundTruth([simulate_kill(simulate(stop_at=stop_time)), simulate(resume=True)])
        case "freeze":
            return RunGroundTruth([simulate(stall=(stop_time, 60)), simulate(resume=True)])
        case "stall":  # it starts in a known screen and ends in that trial's last screen
            stall = (1 + 4 + 3 * 2.75 + 0.1, 2) if task == "robot" else (17 + 15.64 - 0.2, 3)
            return RunGroundTruth(
                [simulate(stall=stall, refresh_rate=10)], missed_trials={4} if task == "robot" else {3}
            )
        case "repeat":
            simulate(agent=None)
        case "test run":
            simulate("trials=3")
        case "other protocol":  # longer, so that it becomes the majority protocol
            simulate("trials=160")
        case "restart":
            simulate(stop_at=stop_time)
        case "failed":
            return RunGroundTruth([simulate(agent=None)], has_failed=True)
    return RunGroundTruth([simulate()])


def apply_file_error(data_directory, truths, generator):
    """Apply a random file-handling error, and return the file moves that fix it, by source path."""
    (participant, visit, _), truth = generator.choice(list(truths.items()))
    attempt, file_moves = truth.attempts[0], {}
    files = list(attempt.directory.glob(f"{attempt.stem}_*"))
    match generator.choice(
        ["backup", "renamed copy", "edited copy", "lost", "other ID", "misplaced attempts.toml"]
    ):
        case "backup":
            shutil.copytree(attempt.directory, data_directory / "backup" / attempt.directory.name)
        case "renamed copy":
            for file in files:
                shutil.copy(file, file.with_stem(f"{file.stem} (1)"))
        case "edited copy":
            copy = attempt.directory / f"{attempt.stem}_trials - Copy.csv"
            attempt.trials.assign(slider_start=0.123).to_csv(copy, index=False)
            file_moves[copy] = data_directory.parent / copy.name
        case "lost":
            attempt.get_path("trials.csv").rename(data_directory.parent / "on the backup drive")
            file_moves[data_directory.parent / "on the backup drive"] = attempt.get_path("trials.csv")
        case "other ID":
            similar_id = participant.lstrip("0")
            laptop_directory = data_directory.parent.with_name("laptop") / "data"
            truths[participant, visit, 3] = simulate_run_with_error(
                laptop_directory, attempt.task, similar_id, visit, 3, generator
            )
            shutil.copytree(laptop_directory / f"sub-{similar_id}", data_directory / f"sub-{similar_id}")
        case "misplaced attempts.toml":
            (data_directory / "attempts.toml").write_text(f"{attempt.run_name} = {attempt.number}")
            file_moves[data_directory / "attempts.toml"] = attempt.directory / "attempts.toml"
    return file_moves


def build_commands(data_directory, output_directory, task):
    input_arguments = (
        ["--study", data_directory.parent]
        if (data_directory.parent / "study.toml").exists()
        else [data_directory]
    )
    return {
        "fit": ["fit", *input_arguments, "--model", MODELS[task], "--out", output_directory / "fit"],
        "replay": [
            "replay",
            *input_arguments,
            "--model",
            MODELS[task],
            "--out",
            output_directory / "replayed.csv",
        ],
        "export": ["export", *input_arguments, "--format", "bids", "--out", output_directory / "bids"],
        "pay": ["pay", "--data", data_directory, "--final"],
    }


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(12, 24))]
)
def test_commands_agree_on_the_trials_or_all_fail_with_a_working_fix(tmp_path, seed):
    generator, data_directory, task = (
        random.Random(seed),
        tmp_path / "study/data",
        list(SETTINGS_BY_TASK)[seed % 2],
    )
    has_two_visits, has_study_file = seed % 4 in (1, 2), seed % 3 > 0
    data_directory.mkdir(parents=True)
    if has_study_file:
        keys = (
            f"name='{STUDY_NAME}'",
            "mode='scanner'",
            f"tasks='{task}'",
            f"visits={2 if has_two_visits else 1}",
            f"[{task}]",
        )
        (data_directory.parent / "study.toml").write_text("\n".join([*keys, *SETTINGS_BY_TASK[task]]))
    truths = {
        run: simulate_run_with_error(data_directory, task, *run, generator)
        for run in (TWO_VISIT_RUNS if has_two_visits else ONE_VISIT_RUNS)
    }
    file_moves = apply_file_error(data_directory, truths, generator)

    first_results = {
        name: run_cli(*arguments)
        for name, arguments in build_commands(data_directory, tmp_path / "first", task).items()
    }
    assert len({code for code, _ in first_results.values()}) == 1
    if first_results["fit"][0]:
        assert len({output for _, output in first_results.values()}) == 1
        error_output = first_results["fit"][1]
        assert run_cli("qc", data_directory, "--no-plots")[0] == 1
        assert (
            error_output.splitlines()[0].removeprefix("Error: ")
            in run_cli("status", "--data", data_directory)[1]
        )
        for source, target in file_moves.items():
            assert source.name in error_output or target.name in error_output
            source.rename(target)
        if not file_moves:
            assert run_cli(*parse_suggested_commands(error_output)[0])[0] == 0
    else:
        assert not file_moves

    output_directory, commands = tmp_path / "out", build_commands(data_directory, tmp_path / "out", task)
    commands["status"] = ["status", "--data", data_directory]
    if seed < 2:  # these two are slow
        run_cli("phantom", data_directory, "--out", output_directory / "images", "--voxel", 16)
        commands["glm"] = [
            "glm",
            data_directory,
            "--fmriprep",
            output_directory / "images",
            "--out",
            output_directory / "glm",
        ]
        commands["analyze"] = [
            "analyze",
            data_directory,
            "--model",
            MODELS[task],
            "--out",
            output_directory / "analyze",
        ]
    results = {name: run_cli(*arguments) for name, arguments in commands.items()}
    failed_runs = {
        f"sub-{participant},{' visit 2,' if visit > 1 else ''} {task} run {run_number}"
        for (participant, visit, run_number), truth in truths.items()
        if truth.has_failed
    }
    for name, (code, output) in results.items():
        reported_runs = set(re.findall(r"(sub-\S+ (?:visit \d, )?\w+ run \d) FAILED", output))
        assert (code, reported_runs) == (0, failed_runs), name
    assert run_cli("qc", data_directory, "--no-plots")[0] == bool(failed_runs)

    scored_counts = Counter()
    for (participant, visit, _), truth in truths.items():
        scored_counts[f"sub-{participant}", visit] += len(truth.scored_trials)
    for name in {"fit", "analyze"} & commands.keys():
        fits = pd.read_csv(output_directory / name / "fits.csv")
        assert fits.set_index(["participant", "visit"])["n"].to_dict() == scored_counts
    replayed = pd.read_csv(output_directory / "replayed.csv").dropna(subset="predicted")
    stimulus_column, receipts = (
        "target" if task == "robot" else "sun",
        results["pay"][1].split("Receipt: sub-"),
    )
    for (participant, visit, run_number), truth in truths.items():
        run_trials = replayed.query(
            f"participant == 'sub-{participant}' and visit == {visit} and run == {run_number}"
        )
        assert run_trials[stimulus_column].tolist() == pytest.approx(
            truth.shown_trials[stimulus_column].tolist()
        )
        directory = (
            output_directory / "bids" / f"sub-{participant}" / (f"ses-{visit}" if has_two_visits else "")
        )
        assert load_exported_values(directory, run_number, stimulus_column) == pytest.approx(
            truth.shown_trials[stimulus_column].tolist()
        )
        receipt_prefix = f"{participant}, visit {visit}," if has_two_visits else f"{participant},"
        (receipt,) = (text for text in receipts if text.startswith(receipt_prefix))
        if task == "robot":
            paid_trials = re.findall(rf"Run {run_number}, trial (\d+): (\S+) degrees", receipt)
            errors = (truth.scored_trials["target"] - truth.scored_trials["robot"]).abs() * 57.29578
            assert [int(trial) for trial, _ in paid_trials] == truth.scored_trials["trial"].tolist()
            assert [float(error) for _, error in paid_trials] == pytest.approx(errors.tolist(), abs=0.051)
        else:
            void_count = re.search(rf"Run {run_number}: 30 of 30 trials(?: \((\d+))?", receipt)[1]
            assert 30 - int(void_count or 0) == len(truth.scored_trials)
        if "glm" in commands:
            modeled_images = set(
                pd.read_csv(output_directory / "glm" / task / "runs.csv")["image"].str.partition("_space")[0]
            )
            assert modeled_images <= {
                file.name.removesuffix("_events.tsv") for file in output_directory.rglob("*_events.tsv")
            }


def load_exported_values(directory, run_number, column):
    values = {}
    for sidecar in directory.glob("func/*_events.json"):
        if json.loads(sidecar.read_text())["risklearn"]["ProtocolRun"] == run_number:
            events = pd.read_csv(sidecar.with_suffix(".tsv"), sep="\t").dropna(subset=column)
            values |= dict(zip(events["trial"], events[column], strict=True))
    return [values[trial] for trial in sorted(values)]
