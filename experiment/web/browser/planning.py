"""Planning a participant's next practice run from the logs that their browser has kept."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from experiment.core.run_spec import get_planned_run_count
from experiment.core.task import Task
from experiment.log.attempt_files import Attempt
from experiment.log.chains import AttemptChain, group_nonoverlapping_chains_by_run
from experiment.log.file_endings import END_ENDING, TRIALS_ENDING
from experiment.log.format import AttemptEnd
from experiment.log.index import load_participant_index
from experiment.log.writer import write_new_json_file
from experiment.planning.resume import ChainRows
from experiment.planning.run_plan import RunPlan, plan_run
from experiment.web.browser.config import PageConfig
from params.protocol import Protocol


class PracticePlanner:
    """The planner of all practice runs of one participant and visit. A round is one pass through them."""

    def __init__(self, config: PageConfig, participant: str, data_directory: Path) -> None:
        self._config, self._participant, self._data_directory = config, participant, data_directory
        self._protocols = config.parse_protocols()
        for attempt in self._load_attempts():
            if attempt.status == "incomplete":
                _write_end_of_interrupted_attempt(attempt)
        self.round_count = max(
            1,
            *(
                sum(chain.is_complete for chain in chains[:-1]) + bool(chains)
                for _, _, chains in self._iter_runs_with_chains()
            ),
        )

    def plan_next_run(self) -> RunPlan | None:
        """Plan the first run that is not complete in this round. Return None if there is none."""
        for protocol, run, chains in self._iter_runs_with_chains():
            if sum(chain.is_complete for chain in chains) < self.round_count:
                return plan_run(
                    protocol, self._config.site, self._data_directory, self._participant, "practice",
                    visit=self._config.visit, run=run, resume=bool(chains) and not chains[-1].is_complete,
                    keep_protocol=True, load_rows=_load_chain_rows,
                )  # fmt: skip
        return None

    def _load_attempts(self) -> Sequence[Attempt]:
        index = load_participant_index(self._data_directory, self._participant)
        return index.get_participant_attempts(self._participant)

    def _iter_runs_with_chains(self) -> Iterator[tuple[Protocol, int, list[AttemptChain]]]:
        attempts = self._load_attempts()
        for protocol in self._protocols:
            chains_by_run = group_nonoverlapping_chains_by_run(
                attempt for attempt in attempts if attempt.task == protocol.task
            )
            for run in range(1, get_planned_run_count(protocol, "practice", self._config.visit) + 1):
                yield protocol, run, chains_by_run.get(run, [])


def _load_chain_rows(chain: AttemptChain) -> ChainRows:
    return [_load_trial_rows(attempt) for attempt in chain.attempts]


def _load_trial_rows(attempt: Attempt) -> list[dict[str, float | str]]:
    """Load a trials file without pandas. No spreadsheet can have changed it in the browser's storage."""
    rows = csv.DictReader(attempt.get_path(TRIALS_ENDING).read_text("utf-8").splitlines())
    return [{column: _parse_cell(cell) for column, cell in row.items()} for row in rows]


def _parse_cell(cell: str) -> float | str:
    try:
        return float(cell or "nan")
    except ValueError:
        return cell


def _write_end_of_interrupted_attempt(attempt: Attempt) -> None:
    """Write the end file of an attempt whose page was closed. Its frame count is unknown, and stored as 0."""
    rows, (*_, last_screen) = _load_trial_rows(attempt), Task.for_task(attempt.task).logged_screens
    end = AttemptEnd(
        status="closed",
        detail="the page was closed or reloaded",
        time=float(rows[-1][f"{last_screen}_onset"]) if rows else 0.0,
        reached_time_zero=bool(rows) and int(rows[-1]["trial"]) > attempt.meta.protocol.untimed_trial_count,
        armed=None,
        frames=0,
        dropped_frames=0,
        trial_count=len(rows),
    )
    write_new_json_file(attempt.get_path(END_ENDING), end, durable=False)
