"""The default rule that selects one of a run's attempt chains when no record selects one."""

from collections.abc import Sequence
from typing import NamedTuple

from experiment.log.chains import AttemptChain
from experiment.log.findings import LEVELS, Level
from experiment.qc.evaluation import QCResult


class ChainCandidate(NamedTuple):
    """An attempt chain with its QC results and protocol deviations."""

    chain: AttemptChain
    qc_results: list[QCResult]  # one per attempt
    expected_values: dict[str, object]  # of the protocol keys in which the chain deviates

    @property
    def worst_qc_level(self) -> Level:
        """The worst QC level among the chain's attempts."""
        return max((result.worst_finding_level for result in self.qc_results), key=LEVELS.index)

    @property
    def integrity_error(self) -> str:
        """The reason why the chain's trials cannot be used at all, or an empty string."""
        return next((result.integrity_error for result in self.qc_results if result.integrity_error), "")

    @property
    def has_unreadable_log(self) -> bool:
        """Whether any log file of the chain cannot be read."""
        return any("unreadable" in result.finding_codes for result in self.qc_results)

    @property
    def has_shortened_protocol(self) -> bool:
        """Whether the chain was planned with fewer trials than the protocol in force."""
        expected_count = self.expected_values.get("trials")
        return isinstance(expected_count, int) and self.chain.first.meta.protocol.trials < expected_count

    @property
    def is_full_run_without_qc_failure(self) -> bool:
        """Whether the chain is complete, did not fail QC, and is not a test run."""
        return self.chain.is_complete and self.worst_qc_level != "fail" and not self.has_shortened_protocol

    @property
    def replaced_attempt_ids(self) -> tuple[str, ...]:
        """The IDs of the attempts that the operator started this chain to replace."""
        return meta.replaced_attempt_ids if (meta := self.chain.first.meta_if_readable) else ()


class CandidateChoice(NamedTuple):
    """The chosen candidate, the reason, and the candidates that make the choice uncertain."""

    candidate: ChainCandidate
    reason: str
    unreadable: Sequence[ChainCandidate] = ()  # might have been chosen if they could be read
    tied: Sequence[ChainCandidate] = ()  # equally good, and not known to have run later


def choose_chain_by_default_rule(candidates: Sequence[ChainCandidate]) -> CandidateChoice:
    """Choose among a run's `candidates`, which are in chronological order.

    A good repeat that was started with a reason replaces the earlier attempts. Of the rest, the first
    good one is chosen, preferably one without deviations. If none is good, the best one is chosen.
    """
    if len(candidates) == 1:
        return CandidateChoice(candidates[0], "the only attempt")
    replaced_ids = {
        attempt_id
        for candidate in candidates
        if candidate.is_full_run_without_qc_failure
        for attempt_id in candidate.replaced_attempt_ids
    }
    remaining = [
        candidate for candidate in candidates if candidate.chain.first.attempt_id not in replaced_ids
    ]
    ranked = sorted(remaining, key=lambda candidate: bool(candidate.expected_values))
    if chosen := next((candidate for candidate in ranked if candidate.is_full_run_without_qc_failure), None):
        reason = "a repeat with a reason" if chosen.replaced_attempt_ids else "the first good attempt"
        unreadable = [
            candidate
            for candidate in ranked
            if candidate.has_unreadable_log
            and candidate.chain.is_complete
            and (ranked.index(candidate) < ranked.index(chosen) or candidate.replaced_attempt_ids)
        ]
        return CandidateChoice(
            chosen,
            reason,
            unreadable,
            [candidate for candidate in ranked if _is_tied_with_same_attempt_number(candidate, chosen)],
        )
    best = max(candidates, key=_compute_fallback_sort_key)
    unreadable = [
        candidate
        for candidate in candidates
        if candidate is not best
        and (
            candidate.integrity_error
            or (candidate.has_unreadable_log and candidate.chain.trial_count >= best.chain.trial_count)
        )
    ]
    return CandidateChoice(best, "the best attempt that there is", unreadable)


def _is_tied_with_same_attempt_number(candidate: ChainCandidate, chosen: ChainCandidate) -> bool:
    """Return whether `candidate` is as good as `chosen` and has the same attempt number.

    Two attempts get the same number only if each was started without the other's log. That is
    expected of practice, which may be done at home and in the lab.
    """
    return (
        chosen.chain.first.mode != "practice"
        and candidate.chain.first is not chosen.chain.first
        and candidate.chain.first.number == chosen.chain.first.number
        and candidate.is_full_run_without_qc_failure
        and bool(candidate.expected_values) == bool(chosen.expected_values)
    )


def _compute_fallback_sort_key(candidate: ChainCandidate) -> tuple[bool, int, bool, bool]:
    """Return a sort key that is highest for the best candidate when none is good."""
    usable_count = sum(result.usable_trial_count for result in candidate.qc_results)
    is_full_run = bool(usable_count) and not candidate.has_shortened_protocol
    return is_full_run, usable_count, candidate.worst_qc_level != "fail", not candidate.expected_values
