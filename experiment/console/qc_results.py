"""Printing QC results in the terminal."""

import logging
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from experiment.log.chains import AttemptChain
from experiment.log.commands import format_action_command, format_advice_and_command_lines, format_finding
from experiment.log.file_endings import TRIALS_ENDING
from experiment.log.findings import Action, ActionKind
from experiment.log.ratings import iter_rating_summaries
from experiment.log.records import select_unsuperseded_records
from experiment.qc.evaluation import QCResult
from experiment.qc.timing_plot import write_timing_plot_if_missing
from experiment.selection.run_attempts import RunAttempts
from experiment.selection.runs import load_runs_or_raise

LEVEL_STYLES = {"pass": "bold green", "warn": "bold yellow", "fail": "bold red"}
INDENT = "\n      "

type StyledText = str | tuple[str, str]  # plain text, or text with a style of the `rich` library


def evaluate_log_and_print_qc_result(trials_file: Path, write_plot: bool) -> tuple[RunAttempts, QCResult]:
    """Print the QC result of one log, taking its run's other attempts into account, and return both."""
    run = load_runs_or_raise(trials_file)[0]
    attempt = run.index.find_attempt_of_file(trials_file)
    chain, result = next(
        (chain, result) for chain, result in run.list_chain_and_qc_per_attempt() if result.attempt is attempt
    )
    with suppress(OSError, SystemExit):  # after a run the terminal may be gone; rich exits on a broken pipe
        print_qc_result(run, chain, result, write_plot)
        if run.conflict:
            print(f"{run} cannot be used yet. {format_finding(run.conflict)}")
    return run, result


def print_qc_result(run: RunAttempts, chain: AttemptChain, result: QCResult, write_plot: bool) -> None:
    """Print a QC result and whether its attempt is used. With `write_plot`, also write its timing plot."""
    fragments = list(_iter_styled_qc_report_fragments(run, chain, result))
    if sys.stdout.isatty():
        from rich.console import Console
        from rich.text import Text

        # Soft wrapping keeps a command on one line, ready to paste.
        Console(soft_wrap=True, highlight=False).print(Text.assemble(*fragments))
    else:
        print("".join(fragment if isinstance(fragment, str) else fragment[0] for fragment in fragments))
    if write_plot and result.is_readable:
        try:
            print(f"      Plot: {write_timing_plot_if_missing(result)}", flush=True)
        except OSError as error:
            logging.getLogger(__name__).warning(f"      The plot could not be written: {error}")


def _iter_styled_qc_report_fragments(
    run: RunAttempts, chain: AttemptChain, result: QCResult
) -> Iterator[StyledText]:
    attempt, is_unused = result.attempt, chain is not run.selected_chain and not run.conflict
    yield result.worst_finding_level.upper(), LEVEL_STYLES[result.worst_finding_level]
    yield f"  {attempt.stem}{attempt.suffix}"
    yield f"{INDENT}{result.summary}", "dim"
    is_replaced = is_unused and (chain is not run.chains[-1] or run.selected_qc_level in ("pass", "warn"))
    for finding in result.findings:
        fix_lines = (
            [] if is_replaced and finding.code == "incomplete" else format_advice_and_command_lines(finding)
        )
        yield f"{INDENT}{'note' if finding.level == 'pass' else finding.level}: ", LEVEL_STYLES[finding.level]
        yield f"{INDENT}      ".join([finding.message, *fix_lines])
    for key in ("series", "image", "operator", "notes"):
        if (value := attempt.corrections.get(key)) not in (None, ""):
            yield f"{INDENT}{key.capitalize()}: {value}"
    for text, _ in iter_rating_summaries(attempt):
        yield f"{INDENT}{text}"
    if (attempt.owner, attempt.visit) != (attempt.participant, attempt.logged_visit):
        yield f"{INDENT}Recorded as a run of sub-{attempt.owner}, visit {attempt.visit}."
    if is_unused:
        yield f"{INDENT}Not used: {run.format_unused_reason(chain)}."
        if (
            chain.is_complete
            and attempt is chain.last
            and not run.evaluate_qc_and_deviations(chain).integrity_error
        ):
            command = format_action_command(Action(ActionKind.SELECT, "", attempt.get_path(TRIALS_ENDING)))
            yield f" To use this one:{INDENT}      {command}"
    elif chain is run.selected_chain and attempt is chain.last:
        if len(run.chains) > 1:
            yield f"{INDENT}This attempt counts: it is {run.selection_reason}."
        if deviations := run.format_protocol_deviations(chain):
            yield f"{INDENT}It counts, though it lacks the study's protocol: {deviations}."
    for reason in _list_recorded_operator_reasons(run, chain, result):
        yield f"{INDENT}Reason given: {reason}"


def _list_recorded_operator_reasons(run: RunAttempts, chain: AttemptChain, result: QCResult) -> list[str]:
    """List the distinct free-text reasons recorded for an attempt, which analysis results never show."""
    attempt = result.attempt
    records = [
        record
        for key in (*attempt.corrections, "selected")
        for record in select_unsuperseded_records(run.index.get_attempt_record_history(attempt, key))
    ]
    deviation = attempt.meta.deviation if attempt.meta_if_readable else ""
    reasons = [
        deviation,
        *(record.reason for record in (*records, run.get_exclusion_record(chain)) if record),
    ]
    return [reason for reason in dict.fromkeys(reasons) if reason]
