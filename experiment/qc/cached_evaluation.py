"""Cached QC evaluation, so that a study's logs are parsed only once."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

from experiment.log.attempt_files import Attempt
from experiment.log.cache import CacheEntry
from experiment.log.chains import AttemptChain
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.findings import Action, ActionKind, Finding
from experiment.qc.evaluation import QCResult, evaluate_chain
from experiment.qc.metrics import AttemptMetrics

CHAINS_PER_BATCH = 100  # whose pulses and key events are in memory at once


def evaluate_chains_with_cache(chains: Sequence[AttemptChain]) -> list[list[QCResult]]:
    """Return the QC result of each attempt in each of `chains`, from the cache where possible."""
    return [
        results
        for batch in batched(chains, CHAINS_PER_BATCH, strict=False)
        for results in _evaluate_batch_with_cache(batch)
    ]


def _evaluate_batch_with_cache(chains: Sequence[AttemptChain]) -> list[list[QCResult]]:
    entries = [
        CacheEntry(f"qc-{chain.last.number}", chain.attempts, chain.is_overlapping) for chain in chains
    ]
    cached_values = [entry.load() for entry in entries]
    uncached_chains = [chain for chain, value in zip(chains, cached_values, strict=True) if not value]
    if len(uncached_chains) > 1:
        from experiment.log.batch_loading import preload_tables  # imports pandas

        for table_name in ("trials", "inputs"):
            preload_tables((attempt for chain in uncached_chains for attempt in chain.attempts), table_name)
    return list(map(_deserialize_or_evaluate_and_cache_qc, chains, entries, cached_values, strict=True))


def _deserialize_or_evaluate_and_cache_qc(
    chain: AttemptChain, entry: CacheEntry, cached_value: list[Any] | None
) -> list[QCResult]:
    if not cached_value:
        results = evaluate_chain(chain)
        # A log without an end record may still grow, and an unreadable log's message contains its path.
        if any(
            not result.attempt.end_if_readable or "unreadable" in result.finding_codes for result in results
        ):
            return results
        entry.save(cached_value := [_serialize_result(result) for result in results])
        for attempt in chain.attempts:
            vars(attempt).pop("inputs", None)  # frees the table, which `Attempt.inputs` reads again on demand
    return list(map(_deserialize_result, chain.attempts, cached_value, strict=True))


def _serialize_result(result: QCResult) -> list[Any]:
    findings = [
        [level, code, message, advice, [_serialize_action(action) for action in actions], dict(values)]
        for level, code, message, advice, actions, values in result.findings
    ]
    return [findings, result.summary, result.integrity_error, result.missed_trials, result.usable_trial_count]


def _serialize_action(action: Action) -> list[Any]:
    return [action.kind, action.label, bool(action.path), dict(action.values)]


def _deserialize_result(attempt: Attempt, serialized_result: list[Any]) -> QCResult:
    serialized_findings, summary, integrity_error, missed_trials, usable_trial_count = serialized_result
    findings = []
    for level, code, message, advice, serialized_actions, values in serialized_findings:
        actions = tuple(
            Action(
                ActionKind(kind), label, attempt.get_path(TRIALS_ENDING) if has_path else None, action_values
            )
            for kind, label, has_path, action_values in serialized_actions
        )
        findings.append(Finding(level, code, message, advice, actions, values))
    return QCResult(
        AttemptMetrics(attempt),
        tuple(findings),
        summary,
        integrity_error,
        tuple(missed_trials),
        usable_trial_count,
    )
