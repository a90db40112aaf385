"""Receipts: a participant's earnings, computed from the logs alone by the rules in docs/how-to/pay.md."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal

from experiment.core.run_spec import REAL_MODES
from experiment.core.task import PaidRun, ReceiptItem, Task, round_currency
from experiment.log.attempt_files import Attempt
from experiment.log.cache import CacheEntry
from experiment.log.chains import AttemptChain
from experiment.log.file_endings import TRIALS_ENDING
from experiment.selection.run_attempts import RunAttempts
from experiment.selection.runs import raise_on_unresolved_conflicts
from params.errors import InputError
from params.protocol import Protocol
from params.utils.formatting import format_noun_list


@dataclass(frozen=True)
class Receipt:
    """The earnings of one participant, visit and task."""

    participant: str
    visit: int
    task: str
    currency: str
    items: tuple[ReceiptItem, ...]
    is_final: bool  # a provisional receipt has no bonus
    attempts: tuple[Attempt, ...]  # the attempts that are paid

    @property
    def total(self) -> Decimal:
        """The sum of all amounts on the receipt."""
        return sum((item.amount for item in self.items if item.amount), Decimal("0.00"))

    def format_text(self, show_visit: bool) -> str:
        """Format the receipt as lines of fixed-width text."""
        total_label = (
            "Total" if self.is_final else "Total so far; if no more runs will be played, add --final"
        )
        rows = [*self.items, (total_label, self.total)]
        width = max(len(text) for text, amount in rows if amount is not None)
        visit_text = f" visit {self.visit}," if show_visit else ""
        lines = [f"Receipt: sub-{self.participant},{visit_text} {self.task} task"]
        for text, amount in rows:
            lines.append(f"  {text}" if amount is None else f"  {text:<{width}}  {amount:>8} {self.currency}")
        return "\n".join(lines) + "\n"


def compute_receipts(
    runs: Iterable[RunAttempts], mode: str | None = None, final: bool = False
) -> list[Receipt]:
    """Compute a receipt for each participant, visit and task among the real `runs`, or those in `mode`.

    With `final`, no more runs are expected, so the bonus is included even if runs are missing.
    """
    real_runs = [run for run in runs if run.mode in ((mode,) if mode else REAL_MODES)]
    raise_on_unresolved_conflicts(real_runs)
    runs_by_block: dict[tuple[str, int, str], dict[int, RunAttempts]] = {}
    for run in real_runs:
        if any(chain.trial_count for chain in run.chains):
            runs_by_number = runs_by_block.setdefault((run.participant, run.visit, run.task), {})
            if run.number not in runs_by_number or run.selected_chain:
                runs_by_number[run.number] = run
    return [
        _compute_receipt(dict(sorted(runs_by_number.items())), final)
        for runs_by_number in runs_by_block.values()
    ]


def _compute_receipt(runs_by_number: Mapping[int, RunAttempts], is_final: bool) -> Receipt:
    """Compute the receipt for one participant's runs of one task and visit."""
    paid_chains = {number: run.paid_chain for number, run in runs_by_number.items() if run.paid_chain}
    first_run = next(iter(runs_by_number.values()))
    # A deviating attempt, such as a test run that is paid for lack of a better one, does not set base pay.
    conforming_chains = (
        chain
        for number, chain in paid_chains.items()
        if not runs_by_number[number].evaluate_qc_and_deviations(chain).expected_values
    )
    pay_protocol = next(
        itertools.chain(conforming_chains, paid_chains.values(), first_run.chains)
    ).first.meta.protocol
    missing_runs = [number for number in range(1, pay_protocol.run_count + 1) if number not in runs_by_number]
    items = [ReceiptItem("Base pay", round_currency(pay_protocol.base_pay))]
    last_run = runs_by_number.get(pay_protocol.run_count)
    if not is_final and not (last_run and any(chain.is_complete for chain in last_run.chains)):
        items.append(ReceiptItem(f"The bonus is not shown until run {pay_protocol.run_count} has ended."))
    elif not is_final and missing_runs:
        items.append(
            ReceiptItem(
                f"No bonus yet: there is no file of {format_noun_list('run', missing_runs)}. Restore or "
                "play it."
            )
        )
    else:
        is_final = True
        items += _load_or_compute_bonus_items(pay_protocol, runs_by_number, paid_chains)
        items += _iter_irregular_run_remarks(runs_by_number, pay_protocol)
        if missing_runs:
            items.append(
                ReceiptItem(f"Not played, and earning nothing: {format_noun_list('run', missing_runs)}.")
            )
    items += [
        ReceiptItem(warning)
        for run in runs_by_number.values()
        for warning in run.list_data_quality_warnings()
    ]
    attempts = tuple(
        attempt for chain in paid_chains.values() or first_run.chains for attempt in chain.attempts
    )
    return Receipt(
        first_run.participant,
        first_run.visit,
        first_run.task,
        pay_protocol.currency.upper(),
        tuple(items),
        is_final,
        attempts,
    )


def _iter_irregular_run_remarks(
    runs_by_number: Mapping[int, RunAttempts], payment_protocol: Protocol
) -> Iterator[ReceiptItem]:
    """Yield a remark for each run that is unreadable, excluded, repeated, or has other pay settings."""
    for number, run in runs_by_number.items():
        if not (chain := run.paid_chain):
            yield ReceiptItem(f"Run {number} cannot be read, and earns nothing.")
            continue
        if chain is not run.selected_chain:
            yield ReceiptItem(
                f"Run {number}: {chain.first.label} is left out of the analysis, and is still paid."
            )
        elif len(run.chains) > 1:
            yield ReceiptItem(
                f"Run {number} was played again; {chain.first.label} is paid, as it is "
                f"{run.selection_reason}."
            )
        protocol = chain.first.meta.protocol
        if (protocol.base_pay, protocol.currency) != (payment_protocol.base_pay, payment_protocol.currency):
            yield ReceiptItem(f"Run {number} had another base pay or currency; those of the first run hold.")


def _load_or_compute_bonus_items(
    payment_protocol: Protocol,
    runs_by_number: Mapping[int, RunAttempts],
    paid_chains: Mapping[int, AttemptChain],
) -> list[ReceiptItem]:
    """Compute the bonus lines of a receipt, caching them once all paid attempts have ended."""
    task_class = Task.for_task(payment_protocol.task)
    if not paid_chains:
        return list(task_class.iter_bonus_items(payment_protocol, {}))
    attempts = [attempt for chain in paid_chains.values() for attempt in chain.attempts]
    cache_entry = CacheEntry("bonus", attempts, payment_protocol.model_dump_json())
    if (serialized_items := cache_entry.load()) is None:
        paid_runs = {
            number: _build_paid_run_with_void_flags(runs_by_number[number], chain)
            for number, chain in paid_chains.items()
        }
        serialized_items = [
            (text, amount if amount is None else str(amount))
            for text, amount in task_class.iter_bonus_items(payment_protocol, paid_runs)
        ]
        if all(attempt.end_if_readable for attempt in attempts):
            cache_entry.save(serialized_items)
    return [
        ReceiptItem(text, None if amount is None else Decimal(amount)) for text, amount in serialized_items
    ]


def _build_paid_run_with_void_flags(run: RunAttempts, chain: AttemptChain) -> PaidRun:
    """Load the timed trials of `chain`, marking missed trials and the first after a resume as void."""
    meta, rows = chain.first.meta, []
    column_names = ["trial", "after_resume", *Task.for_task(run.task).paid_columns]
    for qc_result in run.evaluate_qc_and_deviations(chain).qc_results:
        trials, missed_trials = qc_result.attempt.trials, set(qc_result.missed_trials)
        columns = [
            trials[name].tolist() if name in trials else [float("nan")] * len(trials) for name in column_names
        ]
        for values in zip(*columns, strict=True):
            row = dict(zip(column_names, values, strict=True))
            if row["trial"] <= meta.protocol.untimed_trial_count:
                continue
            if any(value != value for value in values):  # true only for NaN
                raise InputError(
                    f"{qc_result.attempt.get_path(TRIALS_ENDING)}: values are missing "
                    f"(pay needs {', '.join(column_names)}). Restore the file as it was written."
                )
            rows.append(row | {"void": row["trial"] in missed_trials or row["after_resume"] == 1})
    return PaidRun(meta.protocol, meta.spec, rows)
