"""All attempts at one run, with the chain that is analyzed and the chain that is paid."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from experiment.log.attempt_files import Attempt
from experiment.log.chains import AttemptChain
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.findings import Action, ActionKind, Finding, Level
from experiment.log.index import LogIndex, find_current_exclusion_records, get_selection_record_history
from experiment.log.records import Record, list_distinct_current_values
from experiment.qc.cached_evaluation import evaluate_chains_with_cache
from experiment.qc.evaluation import QCResult
from experiment.selection.conflicts import build_exclusion_conflict, find_attempt_record_conflict
from experiment.selection.protocols import ExpectedProtocols
from experiment.selection.rule import ChainCandidate, choose_chain_by_default_rule
from params.utils.formatting import format_count


class _Selection(NamedTuple):
    """The selected chain, the reason for it, and any conflict that blocks its use."""

    chain: AttemptChain | None
    reason: str
    conflict: Finding | None = None


@dataclass(eq=False)
class RunAttempts:
    """All attempts at one run. No log is parsed or evaluated until a property needs it."""

    participant: str
    visit: int
    task: str
    mode: str
    number: int
    chains: list[AttemptChain]
    index: LogIndex
    _protocols: ExpectedProtocols
    _find_participant_conflict: Callable[[RunAttempts], Finding | None]
    _candidates: dict[AttemptChain, ChainCandidate] = field(default_factory=dict)
    # The participant's other runs of this visit, task and mode.
    siblings: list[RunAttempts] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        visit = f" visit {self.visit}," if self.visit > 1 else ""
        return f"sub-{self.participant},{visit} {self.task} run {self.number}"

    @property
    def attempts(self) -> list[Attempt]:
        """The distinct attempts of all chains."""
        return list(dict.fromkeys(attempt for chain in self.chains for attempt in chain.attempts))

    @cached_property
    def conflict(self) -> Finding | None:
        """The conflict that a person must resolve before the run can be analyzed or paid, if any."""
        return (
            self._find_participant_conflict(self) or self.find_record_conflict() or self._selection.conflict
        )

    @property
    def selected_chain(self) -> AttemptChain | None:
        """The chain that results use. None if the run is excluded or has a conflict."""
        return None if self.conflict else self._selection.chain

    @property
    def selection_reason(self) -> str:
        """The reason why the selected chain, or none, is used. It contains no user-entered text."""
        return self._selection.reason

    @property
    def selected_qc_level(self) -> Level | None:
        """The QC level of the selected chain, or None if no chain is selected."""
        return (
            self.evaluate_qc_and_deviations(self.selected_chain).worst_qc_level
            if self.selected_chain
            else None
        )

    @cached_property
    def paid_chain(self) -> AttemptChain | None:
        """The chain that earns the bonus, even if it is excluded from analysis."""
        if (
            self.conflict
            or not self._exclusion_record_by_chain
            or (
                self.selected_chain
                and self.evaluate_qc_and_deviations(self.selected_chain).is_full_run_without_qc_failure
            )
        ):
            return self.selected_chain
        readable_chains = [
            chain for chain in self.chains if not self.evaluate_qc_and_deviations(chain).integrity_error
        ]
        return self._select_chain_by_record_or_rule(readable_chains).chain if readable_chains else None

    @property
    def is_every_chain_excluded(self) -> bool:
        """Whether every chain is excluded, apart from overlapping ones, which are never used."""
        return all(
            chain in self._exclusion_record_by_chain for chain in self.chains if not chain.is_overlapping
        )

    def get_exclusion_record(self, chain: AttemptChain) -> Record | None:
        """Return the record that excludes `chain`, if one does."""
        return self._exclusion_record_by_chain.get(chain)

    def find_chain_containing(self, attempt: Attempt) -> AttemptChain:
        """Return the chain that contains `attempt`, preferring the selected one if several do."""
        chains = [chain for chain in self.chains if attempt in chain.attempts]
        return (
            self.selected_chain
            if len(chains) > 1 and self.selected_chain and self.selected_chain in chains
            else chains[0]
        )

    def evaluate_qc_and_deviations(self, chain: AttemptChain) -> ChainCandidate:
        """Return the chain's QC results and deviations, computing them once."""
        if chain not in self._candidates:
            self._cache_chain_evaluation(chain, *evaluate_chains_with_cache([chain]))
        return self._candidates[chain]

    @staticmethod
    def precompute_chain_evaluations(runs: Iterable[RunAttempts]) -> None:
        """Evaluate every chain of `runs` now, which is faster than one at a time."""
        pending = [(run, chain) for run in runs for chain in run.chains if chain not in run._candidates]
        for (run, chain), qc_results in zip(
            pending, evaluate_chains_with_cache([chain for _, chain in pending]), strict=True
        ):
            run._cache_chain_evaluation(chain, qc_results)

    def _cache_chain_evaluation(self, chain: AttemptChain, qc_results: list[QCResult]) -> None:
        self._candidates[chain] = ChainCandidate(
            chain, qc_results, self._protocols.find_expected_values_of_deviations(chain.first)
        )

    def list_chain_and_qc_per_attempt(self) -> list[tuple[AttemptChain, QCResult]]:
        """Return the QC result of each attempt, with the chain that `find_chain_containing` gives for it."""
        chain_by_attempt = {attempt: self.find_chain_containing(attempt) for attempt in self.attempts}
        return [
            (chain, self.evaluate_qc_and_deviations(chain).qc_results[chain.attempts.index(attempt)])
            for attempt, chain in chain_by_attempt.items()
        ]

    def format_protocol_deviations(self, chain: AttemptChain) -> str:
        """Format the differences between the chain's protocol and the one in force when it ran."""
        if not (expected_values := self.evaluate_qc_and_deviations(chain).expected_values):
            return ""
        actual_values = chain.first.meta.protocol.model_dump(mode="json")
        return "; ".join(
            f"`{key}` is {actual_values[key]}, not {value}" for key, value in expected_values.items()
        )

    def format_unused_reason(self, chain: AttemptChain) -> str:
        """Format the reason why `chain`, which is not the selected one, is not used."""
        if self.conflict:
            return "the run needs a decision"
        if chain.is_overlapping:
            return "it resumed an attempt that was still being played"
        if exclusion := self.get_exclusion_record(chain):
            return _format_exclusion_reason(exclusion)
        if not self.selected_chain:
            return self.selection_reason
        candidate = self.evaluate_qc_and_deviations(chain)
        defects = {
            "it cannot be read": candidate.integrity_error,
            "it lacks the study's protocol": candidate.expected_values,
            "it is incomplete": not chain.is_complete,
            "it failed its check": candidate.worst_qc_level == "fail",
        }
        defect = next((text for text, applies in defects.items() if applies), "")
        if defect and self.selection_reason != "chosen":
            return f"{defect}, and {self.selected_chain.first.label} counts"
        return f"{self.selected_chain.first.label} is {self.selection_reason}"

    def list_data_quality_warnings(self, chain: AttemptChain | None = None) -> list[str]:
        """List the warnings that every result must show for `chain`, by default the selected one.

        They contain no path and no user-entered text.
        """
        if not (chain := chain or self.selected_chain):
            return []
        warnings, qc_results = [], self.evaluate_qc_and_deviations(chain).qc_results
        failures = [text for result in qc_results if (text := result.join_finding_messages("fail"))]
        if failures and any(result.attempt.meta_if_readable for result in qc_results):
            warnings.append(f"{self} FAILED its check, and still counts. {' '.join(failures)}")
        elif missed_count := sum(len(result.missed_trials) for result in qc_results):
            is_void = any("void" in result.finding_codes for result in qc_results)
            cause = "the task ran on without the participant" if is_void else "the computer stalled"
            warnings.append(f"{self}: {format_count(missed_count, 'unseen trial')} left out, as {cause}.")
        if any(other_chain.is_overlapping for other_chain in self.chains):
            warnings.append(f"{self} was started twice at once, so a second window may have disturbed it.")
        if deviations := self.format_protocol_deviations(chain):
            warnings.append(f"{self} counts, though it lacks the study's protocol: {deviations}.")
        if (meta := chain.first.meta_if_readable) and meta.accommodations:
            values = "; ".join(f"`{key}` is {value}" for key, value in meta.accommodations.items())
            warnings.append(f"{self} was played with an accommodation: {values}.")
        return warnings

    @cached_property
    def _exclusion_record_by_chain(self) -> dict[AttemptChain, Record]:
        records_by_chain = (
            (chain, find_current_exclusion_records(self.index, chain)) for chain in self.chains
        )
        return {chain: record for chain, records in records_by_chain for record in records if record.value}

    def find_record_conflict(self) -> Finding | None:
        """Return a finding for the first unreadable or conflicting record of the run. No log is parsed."""
        for chain in self.chains:
            for attempt in chain.attempts:
                if error := self.index.files.attempt_errors.get(attempt):
                    return Finding("fail", "unreadable-record", error)
                if conflict := find_attempt_record_conflict(self.index, attempt):
                    return conflict
            if len({record.value for record in find_current_exclusion_records(self.index, chain)}) > 1:
                return build_exclusion_conflict(chain.last.stem, chain.last.get_path(TRIALS_ENDING))
        return None

    @cached_property
    def _selection(self) -> _Selection:
        if included_chains := [
            chain
            for chain in self.chains
            if chain not in self._exclusion_record_by_chain and not chain.is_overlapping
        ]:
            return self._select_chain_by_record_or_rule(included_chains)
        return _Selection(
            None, next(map(_format_exclusion_reason, self._exclusion_record_by_chain.values()), "left out")
        )

    def _select_chain_by_record_or_rule(self, chains: list[AttemptChain]) -> _Selection:
        """Select one of `chains`: the one that a record selects, or else by the default rule."""
        selected_ids = list_distinct_current_values(get_selection_record_history(self.index, self.attempts))
        # If two chains resume the selected attempt, the later one is used.
        chain_by_selected_id = {
            attempt_id: chain
            for attempt_id in selected_ids
            for chain in chains
            if any(attempt.attempt_id == attempt_id for attempt in chain.attempts)
        }
        if chosen_chains := list(dict.fromkeys(chain_by_selected_id.values())):
            chain, reason, tied_chains, unreadable = chosen_chains[0], "chosen", chosen_chains[1:], []
        else:
            choice = choose_chain_by_default_rule(
                [self.evaluate_qc_and_deviations(chain) for chain in chains]
            )
            chain, reason = choice.candidate.chain, choice.reason
            tied_chains, unreadable = [candidate.chain for candidate in choice.tied], list(choice.unreadable)
            reason = f"{reason} left" if len(chains) == 1 and len(self.chains) > 1 else reason
        if self.evaluate_qc_and_deviations(chain).integrity_error:
            unreadable.insert(0, self.evaluate_qc_and_deviations(chain))
        if unreadable:
            return _Selection(chain, reason, self._build_unreadable_conflict(unreadable[0]))
        return _Selection(
            chain, reason, self._build_tie_conflict([chain, *tied_chains]) if tied_chains else None
        )

    def _build_unreadable_conflict(self, candidate: ChainCandidate) -> Finding:
        findings = (finding for result in candidate.qc_results for finding in result.findings)
        message = candidate.integrity_error or next(
            finding.message for finding in findings if finding.code == "unreadable"
        )
        last_attempt = candidate.chain.last
        action = Action(
            ActionKind.EXCLUDE, f"Leave {last_attempt.label} out", last_attempt.get_path(TRIALS_ENDING)
        )
        return Finding(
            "fail", "unreadable", message, f"If that cannot be done, {self} must do without it.", (action,)
        )

    def _build_tie_conflict(self, chains: list[AttemptChain]) -> Finding:
        def format_attempt(attempt: Attempt) -> str:
            start = f", begun {attempt.start_time_text}" if attempt.meta_if_readable else ""
            return f"{attempt.label}{attempt.suffix}{start}"

        actions = tuple(
            Action(
                ActionKind.SELECT, f"Use {format_attempt(chain.first)}", chain.last.get_path(TRIALS_ENDING)
            )
            for chain in chains
        )
        message = (
            f"{self} has {len(chains)} attempts with an equal claim: they were played, or chosen, without "
            "knowledge of each other."
        )
        values = {"attempt_ids": [chain.first.attempt_id for chain in chains]}
        return Finding("fail", "tied-attempts", message, "Choose the one to use.", actions, values)


def _format_exclusion_reason(record: Record) -> str:
    subject = "the participant is left out" if record.scope == "participant" else "left out"
    return f"{subject} ({record.category})" if record.category else subject
