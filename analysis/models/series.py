"""Conversion of trial tables to the arrays that models run on."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from analysis.models.base import Model
from analysis.models.spec import ModelingSpec, TrialColumns
from experiment.core.task import TrialRow
from params.errors import InputError
from params.protocol import Protocol

POOLED_PARTICIPANT = "pooled"  # the `participant` of a single fit to all participants
VISIT_COLUMNS = ["participant", "visit"]  # they identify the trials of one individual fit
type VisitKey = tuple[str, int]  # their values: `sub-ID` and the visit number
RUN_COLUMNS = (*VISIT_COLUMNS, "mode", "run", "treatment")  # they identify a run
CONTINUOUS_SLIDER_STEP_COUNT = 100
STEP_TOLERANCE = 1e-3  # in steps; a response that is further from a step implies a continuous slider
MIN_CAPPED_MOVE_COUNT = 10
MIN_DISTINCT_RESPONSES = 6  # fewer do not show the size of the slider's steps


def format_visit_label(participant: object, visit: int) -> str:
    """Format a participant and a visit for a message. The number of the first visit is omitted."""
    return f"{participant}, visit {visit}" if visit > 1 else str(participant)


def _count_rows(trials: TrialColumns) -> int:
    return len(trials[next(iter(trials))])


def _get_column_or_default(trials: TrialColumns, name: str | None, default: Any) -> np.ndarray:
    return np.asarray(trials[name]) if name and name in trials else np.full(_count_rows(trials), default)


def _mark_value_changes(trials: TrialColumns, columns: tuple[str, ...]) -> np.ndarray:
    """Return a mask of the first row and of each row in which any of `columns` changes, other than to NaN."""
    is_change = np.arange(_count_rows(trials)) == 0
    for values in (np.asarray(trials[name]) for name in columns if name in trials):
        rows = np.flatnonzero(values[1:] != values[:-1]) + 1
        is_change[rows] |= values[rows] == values[rows]
    return is_change


def mark_run_starts(trials: TrialColumns) -> np.ndarray:
    """Return a mask of the first row of each run, for rows in chronological order."""
    return _mark_value_changes(trials, RUN_COLUMNS)


def mark_missed_trials(trials: TrialColumns) -> np.ndarray:
    """Return a mask of the rows that the column `unseen` flags."""
    return _get_column_or_default(trials, "unseen", 0) == 1


def mark_excluded_rows(trials: TrialColumns) -> np.ndarray:
    """Return a mask of the rows of excluded runs, which models learn from but are not scored on."""
    return _get_column_or_default(trials, "excluded", 0) == 1


def mark_segment_starts(trials: TrialColumns) -> np.ndarray:
    """Return a mask of the rows that start a run or follow a missed trial."""
    return mark_run_starts(trials) | np.roll(mark_missed_trials(trials), 1)


def mark_response_trials(trials: TrialColumns) -> np.ndarray:
    """Return a mask of the rows that are neither observation trials nor missed trials."""
    return ~(mark_missed_trials(trials) | (_get_column_or_default(trials, "phase", "") == "observe"))


def compute_trial_changes(trials: TrialColumns, column: str, start_column: str) -> np.ndarray:
    """Compute the change in `column` from the previous row.

    At the start of a run and after a missed trial, the change is from `start_column`, or from 0 without it.
    """
    values = np.asarray(trials[column], float)
    start_values = np.asarray(trials[start_column], float) if start_column in trials else 0.0
    return values - np.where(mark_segment_starts(trials), start_values, np.roll(values, 1))


def list_model_input_columns(task: str) -> tuple[str, ...]:
    """List the columns from which a `TrialSeries` of one participant is built."""
    spec = ModelingSpec.for_task(task)
    common_columns = ("visit", "mode", "run", "after_resume", "unseen", "slider_start")
    return (*common_columns, *spec.stimulus_columns, *spec.context_columns, spec.response_column)


def build_run_attributes(protocol: Protocol, first_trial: TrialRow, observed: np.ndarray) -> dict[str, Any]:
    """Build the common and task-specific attributes of `run` in a model's `start` and `step`."""
    low, high = map(float, protocol.response_range)
    defaults = {"position": 0.0, "low": low, "high": high, "first_response": (low + high) / 2}
    return defaults | ModelingSpec.for_task(protocol.task).build_run_attributes(
        protocol, first_trial, observed
    )


def find_missing_column(trials: TrialColumns, model: Model, *extra_columns: str) -> str | None:
    """Return the first column that `model` needs, or of `extra_columns`, that `trials` lacks, or None.

    A `treatment` that is `unknown` counts as missing.
    """
    for name in (*ModelingSpec.for_task(model.task).stimulus_columns, *model.needs, *extra_columns):
        if name not in trials or (name == "treatment" and "unknown" in set(np.asarray(trials[name]))):
            return name
    return None


@dataclass(frozen=True)
class TrialSeries:
    """The trials of any number of runs, as arrays with a row per trial.

    A record in `runs` holds the run attributes, the run's `number`, whether it `resets_state`, and three row
    indices: observation trials begin at `start_row`, and response trials span `response_row:stop_row`.

    Missed trials belong to no record, so no model receives them. The trials after them form a further record
    with the same `number`, which keeps the model's state and has new run attributes.
    """

    stimuli: np.ndarray  # of the shape (trials, stimulus columns)
    responses: np.ndarray  # NaN where not scored
    runs: np.ndarray
    previous: np.ndarray  # the slider's position before each response
    positions: np.ndarray  # the participant's values of `ModelingSpec.position_column`, or 0
    step_count: int  # from one end of the slider to the other
    max_move: float = math.inf  # the largest movement in one trial, if movements pile up at that size

    @classmethod
    def from_trials(cls, trials: TrialColumns, protocol: Protocol) -> Self:
        """Build a series from `trials` in chronological order."""
        spec = ModelingSpec.for_task(protocol.task)
        stimuli = np.column_stack([np.asarray(trials[name], float) for name in spec.stimulus_columns])
        if not len(stimuli):
            raise InputError("There are no trials to model.")
        if len(incomplete_rows := np.flatnonzero(~np.isfinite(stimuli).all(axis=1))):
            names = " or ".join(f"`{name}`" for name in spec.stimulus_columns)
            raise InputError(
                f"Row {incomplete_rows[0] + 1} of the trials has no {names}. Restore it from the log."
            )
        runs = _build_run_records_and_compact_stimuli(trials, stimuli, protocol)
        low, high = map(float, protocol.response_range)

        responses = np.where(
            mark_response_trials(trials),
            _get_column_or_default(trials, spec.response_column, np.nan).astype(float),
            np.nan,
        )
        logged_starts = _get_column_or_default(trials, "slider_start", np.nan).astype(float)
        logged_starts[(logged_starts < low) | (logged_starts > high)] = np.nan  # a table may use other units
        previous = _infer_slider_starts(
            responses, logged_starts, mark_run_starts(trials), runs["first_response"][0]
        )
        step_count = infer_slider_step_count(responses, protocol)
        return cls(
            stimuli=stimuli,
            responses=np.where(
                _get_column_or_default(trials, "after_resume", 0).astype(float) == 1, np.nan, responses
            ),
            runs=runs,
            previous=previous,
            positions=_get_column_or_default(trials, spec.position_column, 0).astype(float),
            step_count=step_count,
            max_move=detect_max_move(responses - previous, (high - low) / step_count),
        )

    @property
    def response_range(self) -> tuple[float, float]:
        """The low and the high end of the slider."""
        return float(self.runs["low"][0]), float(self.runs["high"][0])

    @property
    def is_scored(self) -> np.ndarray:
        """A mask of the rows whose response enters the loss."""
        return ~np.isnan(self.responses)

    @property
    def is_moved(self) -> np.ndarray:
        """A mask of the scored rows in which the slider ended on another step than it started on."""
        return self.is_scored & (self.to_step_indices(self.responses) != self.to_step_indices(self.previous))

    @property
    def is_after_scored(self) -> np.ndarray:
        """A mask of the rows whose previous row is scored and in the same run."""
        is_after_scored, first_rows = np.roll(self.is_scored, 1), self.runs["response_row"]
        is_after_scored[first_rows[first_rows < len(is_after_scored)]] = False
        return is_after_scored

    def to_step_indices(self, slider_values: np.ndarray) -> np.ndarray:
        """Return the index of the nearest slider step, counted from the low end, as floats."""
        low, high = self.response_range
        return np.rint((slider_values - low) * (self.step_count / (high - low)))

    def compute_step_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last slider step at which each response may have been aimed.

        They differ only for a movement of `max_move`, which is censored.
        """
        low, high = self.response_range
        steps, moves = self.to_step_indices(self.responses), self.responses - self.previous
        threshold = self.max_move - (high - low) / self.step_count / 2
        return np.where(moves < -threshold, 0, steps), np.where(moves > threshold, self.step_count, steps)

    def group_scored_rows_by_run(self) -> dict[int, np.ndarray]:
        """Return the indices of the scored rows for each run number, in a series of one visit."""
        run_numbers = np.zeros(len(self.responses), int)
        for run in self.runs:
            run_numbers[run["start_row"] : run["stop_row"]] = run["number"]
        return {
            number: np.flatnonzero(self.is_scored & (run_numbers == number))
            for number in dict.fromkeys(run_numbers[self.is_scored].tolist())
        }

    def restrict_scoring(self, row_mask: np.ndarray) -> Self:
        """Return a copy in which only the rows in `row_mask` stay scored. Their predictions are unchanged.

        A run is dropped if no row is scored from its start until the model's state is next reset.
        """
        is_scored, reset_counts = self.is_scored & row_mask, self.runs["resets_state"].cumsum()
        is_needed = np.zeros(len(self.runs), bool)
        for index, run in enumerate(self.runs):
            if is_scored[run["response_row"] : run["stop_row"]].any():
                is_needed[: index + 1] |= reset_counts[: index + 1] == reset_counts[index]
        runs = self.runs[is_needed] if is_needed.any() else self.runs
        return replace(self, responses=np.where(row_mask, self.responses, np.nan), runs=runs)


def _build_run_records_and_compact_stimuli(
    trials: TrialColumns, stimuli: np.ndarray, protocol: Protocol
) -> np.ndarray:
    """Build `TrialSeries.runs`, and close the gaps that missed observation trials leave in `stimuli`."""
    spec, is_seen = ModelingSpec.for_task(protocol.task), ~mark_missed_trials(trials)
    is_observation = _get_column_or_default(trials, "phase", "") == "observe"
    run_numbers = _get_column_or_default(trials, "run", 1)
    context = {name: np.asarray(trials[name]) for name in spec.context_columns if name in trials}
    context |= {"run": run_numbers, "mode": _get_column_or_default(trials, "mode", "")}
    resets_state = _mark_value_changes(trials, (*VISIT_COLUMNS, "mode", "treatment")) | (
        not spec.carries_state_across_runs
    )
    runs = []
    for start, stop in pairwise([*np.flatnonzero(mark_run_starts(trials)).tolist(), len(stimuli)]):
        response_row = start + int(is_observation[start:stop].sum())
        if is_observation[response_row:stop].any():
            raise InputError(
                f"Run {run_numbers[start]} has observation trials after a choice. Sort its rows."
            )
        observed = stimuli[start:response_row][is_seen[start:response_row]]
        stimuli[response_row - len(observed) : response_row] = observed
        for index, (segment_start, segment_stop) in enumerate(
            _list_seen_segments(is_seen, response_row, stop)
        ):
            first_trial = {name: values[min(segment_start, stop - 1)] for name, values in context.items()}
            runs.append(
                build_run_attributes(protocol, first_trial, observed)
                | {
                    "start_row": segment_start if index else response_row - len(observed),
                    "response_row": segment_start,
                    "stop_row": segment_stop,
                    "number": int(run_numbers[start]),
                    "resets_state": bool(resets_state[start]) and index == 0,
                }
            )
    fields = [
        (name, float, len(value)) if isinstance(value, list) else (name, type(value))
        for name, value in runs[0].items()
    ]
    records = np.zeros(len(runs), np.dtype(fields, align=True))  # zeros the padding too
    records[:] = [tuple(run.values()) for run in runs]
    return records


def _list_seen_segments(is_seen: np.ndarray, start: int, stop: int) -> list[tuple[int, int]]:
    """List the start and stop of each block of seen rows. The first starts at `start`, even if empty."""
    if is_seen[start:stop].all():
        return [(start, stop)]
    edges = start + np.flatnonzero(np.diff(np.concatenate([[True], is_seen[start:stop], [False]])))
    return list(zip([start, *edges[1::2].tolist()], edges[::2].tolist(), strict=True))


def _infer_slider_starts(
    responses: np.ndarray, logged_starts: np.ndarray, is_run_start: np.ndarray, initial_value: float
) -> np.ndarray:
    """Return the previous response for each row, or else the logged start, or else the last known value."""
    starts = np.where(is_run_start, np.nan, np.roll(responses, 1))
    starts = np.where(np.isnan(starts), logged_starts, starts)
    starts[is_run_start & np.isnan(starts)] = initial_value
    return starts[np.maximum.accumulate(np.where(np.isnan(starts), 0, np.arange(len(starts))))]


def infer_slider_step_count(responses: np.ndarray, protocol: Protocol) -> int:
    """Return the protocol's step count, or more for continuous `responses`, or fewer for a coarser grid."""
    low, high = protocol.response_range
    step_count = max(1, round((high - low) / protocol.response_step))
    indices = (np.unique(responses[~np.isnan(responses)]) - low) * (step_count / (high - low))
    if np.abs(indices - np.rint(indices)).max(initial=0) > STEP_TOLERANCE:
        return max(step_count, CONTINUOUS_SLIDER_STEP_COUNT)
    stride = np.gcd.reduce(np.rint(indices).astype(int), initial=step_count)
    return step_count // int(stride) if len(indices) >= MIN_DISTINCT_RESPONSES else step_count


def detect_max_move(moves: np.ndarray, step_width: float) -> float:
    """Return the largest of `moves` if its size is more frequent than the next smaller one, else infinity.

    Such a pile-up arises when the number of key presses in one trial is limited.
    """
    sizes = np.abs(moves[np.abs(moves) > step_width / 2])
    max_size = float(sizes.max(initial=0))
    counts = np.bincount(np.rint((max_size - sizes) / step_width).astype(int), minlength=2)
    return max_size if counts[0] >= MIN_CAPPED_MOVE_COUNT and counts[0] > counts[1] else math.inf


def iter_visit_series(
    trials: TrialColumns, protocol: Protocol
) -> Iterator[tuple[tuple[Any, int], list[int], TrialSeries]]:
    """Yield the key (participant, visit), the row indices and the series of each visit."""
    columns = {
        name: np.asarray(trials[name]) for name in list_model_input_columns(protocol.task) if name in trials
    }
    participants = (
        np.asarray(trials["participant"]) if "participant" in trials else [""] * _count_rows(columns)
    )
    visits = columns["visit"].tolist() if "visit" in columns else [1] * len(participants)
    rows_by_visit = defaultdict(list)
    for row, key in enumerate(zip(participants, visits, strict=True)):
        rows_by_visit[key].append(row)
    for key, rows in (rows_by_visit or {("", 1): []}).items():
        indices = np.array(rows, int)
        yield key, rows, TrialSeries.from_trials({name: columns[name][indices] for name in columns}, protocol)
