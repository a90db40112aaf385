"""Tests of parameter recovery and power, their commands, and their parallel execution."""

import itertools
import json
import shutil
import socket
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from analysis.parallel.workers import Workers
from analysis.planning.power import estimate_power
from analysis.planning.recovery import (
    compute_model_confusion_fractions,
    run_recovery_analysis,
    summarize_parameter_recovery,
)
from analysis.synthetic import Population
from params.errors import InputError
from params.protocol import load_protocol
from risklearn.cli import app
from tools.dask_cluster import start_loopback_cluster, wait_until

PORTFOLIO = load_protocol("portfolio")
SHORT_ROBOT = load_protocol("robot", settings=["trials=30", "runs_per_treatment=1"])


def test_recovery_at_published_trial_count_has_expected_correlations_and_coverage():
    population = Population.from_model("correlation", PORTFOLIO, seed=1)
    result = run_recovery_analysis([population], 200)
    summary = summarize_parameter_recovery(result.parameters, [population.model]).set_index("parameter")
    # Least squares gives 0.99 on these plain responders. Fitting the readout widens each estimate's error.
    assert summary.loc["alpha_risk", "r"] == pytest.approx(0.975, abs=0.01)
    # One fit in a hundred converges to a second local minimum near 1, which makes Pearson's r erratic.
    assert summary.loc["alpha_value", "rank_r"] == pytest.approx(0.73, abs=0.1)
    assert summary["recoverable"].all()
    assert summary["coverage"].tolist() == pytest.approx([0.95, 0.95], abs=0.05)


def test_confusion_matrix_of_distinct_models_is_identity():
    populations = [Population.from_model(name, PORTFOLIO) for name in ("weight", "random", "equal")]
    table = compute_model_confusion_fractions(run_recovery_analysis(populations, 4).bics)
    assert table.to_numpy().tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1]]


def test_recover_and_power_commands_write_tables_figures_and_settings(tmp_path):
    for command in (
        "recover portfolio --model weight --model equal --participants 3",
        "power robot --model fixed --rival sutton --participants 3 4 --trials 20 --batches 2",
    ):
        app([*command.split(), "--out", str(tmp_path)])
    assert list(pd.read_csv(tmp_path / "recovery.csv").columns[:4]) == [
        "model",
        "parameter",
        "true",
        "fitted",
    ]
    assert len(pd.read_csv(tmp_path / "power.csv")) == 3 * 2
    assert {path.stem for path in tmp_path.glob("*.png")} == {"recovery", "confusion", "power"}
    assert not list(tmp_path.glob(".unfinished*"))
    saved = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("*.json")}
    assert (saved["recovery_settings"]["seed"], saved["power_settings"]["trials"]) == (0, [20])
    assert saved["power_settings"]["simulated"] == {
        "model": "fixed",
        "ranges": {"alpha": [0.35, 0.75]},
        "noise": 0.3,
    }


def test_power_without_effect_equals_false_positive_rate():
    population = Population.from_model("fixed", SHORT_ROBOT, seed=2)
    groups = estimate_power(population, [12], effects={"alpha": 0, "hand_stay": 0.5}, batches=3).iloc[0]
    outliers = estimate_power(population, [5], batches=8).iloc[0]
    assert groups["question"].startswith("groups") and outliers["question"].startswith("rate on outliers")
    for row in (groups, outliers):
        assert 0 < row["mc_error"] < 0.04
        assert row["power"] == pytest.approx(0.05, abs=0.02 + 3 * row["mc_error"])


def test_power_for_group_difference_approximates_t_test_power():
    # Without noise a fit is exact, so the groups differ by 0.1 against the SD of a uniform draw.
    noiseless = Population.from_model("fixed", SHORT_ROBOT, noise=0)
    result = estimate_power(noiseless, [16], effects={"alpha": 0.1}, batches=4).iloc[0]
    expected = stats.nct.sf(stats.t.isf(0.025, 30), 30, 0.1 / (0.4 / 12**0.5) * 8**0.5)
    assert result["power"] == pytest.approx(expected, abs=0.03 + 3 * result["mc_error"])


def log_call_and_double(directory, item):
    with (directory / "calls").open("a") as calls:
        calls.write(f"{item} ")
    if item < 0:
        raise InputError("negative")
    return item * 2


def test_workers_after_interruption_reuse_only_results_of_same_function(tmp_path):
    workers, double = Workers(1, store=tmp_path / "store"), partial(log_call_and_double, tmp_path)
    assert list(itertools.islice(workers.map(double, range(5)), 3)) == [0, 2, 4]
    assert list(workers.map(double, range(5))) == [0, 2, 4, 6, 8]
    assert (tmp_path / "calls").read_text() == "0 1 2 3 4 "
    assert list(workers.map(str, range(2))) == ["0", "1"]
    workers.clear_cache()
    assert not workers.store.exists()


class CallbackWorkers(Workers):
    """Workers that call `self.on_result` before yielding each result."""

    def map(self, function, items, progress_label=""):
        for result in super().map(function, items, progress_label):
            self.on_result()
            yield result


def test_workers_with_unreachable_scheduler_raise_error_with_address(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("analysis.parallel.workers.CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as bound_socket, pytest.raises(InputError, match="scheduler='tcp"):
        bound_socket.bind(("127.0.0.1", 0))
        list(Workers(scheduler=f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}").map(str, [1]))


@pytest.mark.thorough
def test_recovery_with_killed_worker_matches_serial_result(tmp_path):
    pytest.importorskip("distributed")
    (model_directory := tmp_path / "lab").mkdir()  # which the workers cannot import from
    shutil.copy(Path(__file__).parents[2] / "docs/examples/surprise.py", model_directory / "helper.py")
    (model := model_directory / "mine.py").write_text("from helper import MODEL")
    run_recovery = partial(run_recovery_analysis, [Population.from_model(model, SHORT_ROBOT, seed=5)], 50)
    serial_parameters = run_recovery().parameters
    assert run_recovery(workers=Workers(2)).parameters.equals(serial_parameters)
    with pytest.raises(InputError, match="negative"):
        list(Workers(2).map(partial(log_call_and_double, tmp_path), [1, -1]))
    with start_loopback_cluster(tmp_path) as (address, processes):
        CallbackWorkers.on_result = processes[0].kill
        assert run_recovery(workers=CallbackWorkers(scheduler=address)).parameters.equals(serial_parameters)
        wait_until(lambda: processes[0].poll() is not None)
