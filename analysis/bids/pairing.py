"""Pairing of logs with images. If any pairing is ambiguous, an error is raised and nothing is paired."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from analysis.bids.acquisitions import Acquisition, ImageIndex
from analysis.bids.ambiguity_messages import (
    format_ambiguity_with_fix_command,
    format_pairing_error_with_hints,
)
from analysis.bids.candidates import CandidatePairing, CandidatePairings
from analysis.bids.conflicts import (
    Pairing,
    describe_better_pairing_by_intervals,
    describe_recs_from_different_scans,
    find_image_log_date_conflict,
    find_scans_tsv_sidecar_time_conflict,
    find_session_visit_mismatch,
    has_any_image_on_log_date,
)
from analysis.bids.logged_scans import NO_IMAGE, LengthMatch, LoggedScan, list_participant_task_scans_by_time
from analysis.bids.sessions import VisitSessionMapping, parse_session_number
from analysis.bids.settings import ImageSettings
from analysis.imaging.scans import Scan
from analysis.logs import Study
from experiment.log.commands import format_correction_command
from params.errors import InputError
from params.study import STUDY_FILE
from params.task_registry import TASK_NAMES

RECORD_EVIDENCE = "your record"

type _BestCandidates = dict[CandidatePairings, list[CandidatePairing]]


@dataclass(frozen=True)
class ScanImagePair:
    """A logged scan and the acquisition that was made during it."""

    scan: Scan
    image: Acquisition
    evidence: str  # what shows that they belong together, such as "time, order, length"


@dataclass(eq=False)
class _PairingProblem:
    """One participant's logs and images of one task."""

    logs: list[LoggedScan]
    images: list[Acquisition]
    unknown_task_images: list[Acquisition]  # their `task-` label belongs to no task
    subproblems: list[CandidatePairings]  # one per visit if the sessions identify the visits, or else one
    numbered_visits: set[int]  # the visits N that a session `ses-N` would refer to


def pair_scans_with_images(
    study: Study, scans: Sequence[Scan], image_index: ImageIndex, settings: ImageSettings, notes: list[str]
) -> list[ScanImagePair]:
    """Pair each of `scans` with its image, in order, or raise `InputError` if the evidence is ambiguous.

    Images without a log, and pairs whose names differ in run or visit, are appended to `notes`.
    """
    problems = list(_iter_pairing_problems_by_subject_task(study, scans, image_index, settings))
    best_candidates = _select_best_pairings_by_subproblem(
        [part for problem in problems for part in problem.subproblems]
    )
    pairings = {
        problem: _merge_unambiguous_subproblem_pairs(problem, best_candidates) for problem in problems
    }
    unshifted_participants = {
        problem.logs[0].attempt.owner for problem in problems if has_any_image_on_log_date(pairings[problem])
    }
    pairs_by_scan_name: dict[str, ScanImagePair] = {}
    ambiguities = []
    for problem, pairing in pairings.items():
        _raise_if_task_images_look_mislabeled(problem)
        other_pairings = [other for other in pairings.values() if other is not pairing]
        are_dates_unshifted = len(unshifted_participants) >= 2 or has_any_image_on_log_date(pairing)
        if reason := _describe_first_pairing_conflict(
            problem, best_candidates, pairing
        ) or find_image_log_date_conflict(pairing, other_pairings, are_dates_unshifted):
            ambiguities.append(format_ambiguity_with_fix_command(problem.logs, problem.images, reason))
            continue
        unpaired_logs = _select_logs_missing_required_image(problem.logs, pairing)
        unpaired_images = [image for image in problem.images if image not in pairing.values()]
        if unpaired_logs and unpaired_images:
            reason = f"{unpaired_images[0].bids_name.text} has no log, while a log has no image"
            ambiguities.append(
                format_ambiguity_with_fix_command(problem.logs, problem.images, reason, unpaired_logs[0])
            )
        notes += [f"{image.bids_name.text} has no log, and is left out." for image in unpaired_images]
        timed_logs = {
            log
            for part in problem.subproblems
            if part.compute_clock_offsets(best_candidates[part][0])
            for log in part.logs
        }
        pairs_by_scan_name |= {
            log.scan.name: ScanImagePair(
                log.scan, image, _format_pairing_evidence(log, image, log in timed_logs)
            )
            for log, image in pairing.items()
            if log.scan
        }
    if ambiguities:
        raise InputError(format_pairing_error_with_hints(ambiguities, study, image_index))
    unknown_images = (
        image for problem in problems if not problem.images for image in problem.unknown_task_images
    )
    if unknown_labels := sorted({image.bids_name.task_label for image in unknown_images}):
        notes.append(
            f"Some participants have no image of a task, but have task-{', task-'.join(unknown_labels)}. "
            f"If one of these is the task, name it under `task_labels` in {STUDY_FILE}."
        )
    pairs = [pairs_by_scan_name[scan.name] for scan in scans if scan.name in pairs_by_scan_name]
    notes += [
        _format_renumbered_pair_note(pair) for pair in pairs if _has_different_run_or_visit_number(pair)
    ]
    return pairs


def find_task_for_label(study: Study, bids_task_label: str) -> str | None:
    """Find the task that a BIDS `task-` label refers to: by `study.task_labels`, or else by its name."""
    tasks_by_alias = {alias.lower(): task for task, aliases in study.task_labels.items() for alias in aliases}
    return ({task: task for task in TASK_NAMES} | tasks_by_alias).get(bids_task_label.lower())


def _iter_pairing_problems_by_subject_task(
    study: Study, scans: Sequence[Scan], image_index: ImageIndex, settings: ImageSettings
) -> Iterator[_PairingProblem]:
    """Yield the logs and images of each participant and task, for the participants who have any image."""
    sessions, scan_groups = VisitSessionMapping.from_study(study, settings.session), defaultdict(list)
    for scan in scans:
        scan_groups[scan.subject, scan.task].append(scan)
    images_by_subject = {
        subject: image_index.find_acquisitions(subject)
        for subject in dict.fromkeys(scan.subject for scan in scans)
    }
    image_tasks = {
        image: find_task_for_label(study, image.bids_name.task_label)
        for images in images_by_subject.values()
        for image in images
    }
    are_sessions_visits = sessions.are_sessions_numbered_by_visit(
        {image.bids_name.session_label for image, task in image_tasks.items() if task}
    )
    for (subject, task), task_scans in scan_groups.items():
        session_images = [
            image
            for image in images_by_subject[subject]
            if sessions.label in (None, image.bids_name.session_label)
        ]
        if not session_images:
            continue
        all_logs = list_participant_task_scans_by_time(task_scans, settings)
        days = {log.scan_date_iso for log in all_logs}
        logs = [log for log in all_logs if not sessions.label or log.attempt.visit == task_scans[0].visit]
        recorded_visits = {
            log.assigned_acquisition_key: log.attempt.visit for log in logs if log.assigned_acquisition_key
        }
        images = [
            image
            for image in session_images
            if image_tasks[image] == task or image.bids_name.normalized_name_without_rec in recorded_visits
        ]
        # Unshifted dates identify the visits more reliably than a converter's session counter.
        has_one_visit_per_day = len(days) == len({(log.scan_date_iso, log.attempt.visit) for log in all_logs})
        do_dates_identify_visits = has_one_visit_per_day and all(
            image.timestamp.date in days for image in images
        )
        if are_sessions_visits and not do_dates_identify_visits:
            subproblems = _build_subproblem_per_visit(logs, images, recorded_visits, days)
        else:
            subproblems = [CandidatePairings(logs, images, days)]
        yield _PairingProblem(
            logs,
            images,
            unknown_task_images=[
                image for image in session_images if image not in images and not image_tasks[image]
            ],
            subproblems=subproblems,
            numbered_visits={log.attempt.visit for log in logs} if are_sessions_visits else set(),
        )


def _build_subproblem_per_visit(
    logs: list[LoggedScan], images: list[Acquisition], recorded_visits: dict[str, int], log_dates: set[str]
) -> list[CandidatePairings]:
    """Build one subproblem per visit. An image's visit is that of its record, or else its session number."""
    image_visits = {
        image: recorded_visits.get(image.bids_name.normalized_name_without_rec)
        or parse_session_number(image.bids_name.session_label)
        for image in images
    }
    return [
        CandidatePairings(
            [log for log in logs if log.attempt.visit == visit],
            [image for image in images if image_visits[image] == visit],
            log_dates,
        )
        for visit in dict.fromkeys(log.attempt.visit for log in logs)
    ]


def _select_best_pairings_by_subproblem(subproblems: list[CandidatePairings]) -> _BestCandidates:
    """Select each subproblem's best candidates, given the clock offsets of the other unambiguous ones."""
    daily_offsets = {
        part: {offset.day: offset for offset in part.compute_clock_offsets(candidates[0])}
        for part in subproblems
        if len(candidates := part.select_best_pairings()) == 1
    }
    return {
        part: part.select_best_pairings(
            [
                offset
                for other, offsets in daily_offsets.items()
                if other is not part
                for offset in offsets.values()
            ]
        )
        for part in subproblems
    }


def _merge_unambiguous_subproblem_pairs(
    problem: _PairingProblem, best_candidates: _BestCandidates
) -> Pairing:
    """Merge the pairs of the subproblems that have exactly one best candidate."""
    return {
        log: image
        for part in problem.subproblems
        if len(best_candidates[part]) == 1
        for log, image in zip(part.logs, best_candidates[part][0], strict=True)
        if image
    }


def _describe_first_pairing_conflict(
    problem: _PairingProblem, best_candidates: _BestCandidates, pairing: Pairing
) -> str | None:
    """Describe why the participant's own evidence does not determine one pairing, or return None."""
    if conflict := describe_recs_from_different_scans(problem.images):
        return conflict
    for part in problem.subproblems:
        candidate = best_candidates[part][0] if len(best_candidates[part]) == 1 else None
        if conflict := part.describe_run_number_conflict(candidate):
            return conflict
        if candidate is None:
            return "they match the logs in several ways, or their times match none"
        if part.compute_clock_offsets(candidate) and (
            conflict := describe_better_pairing_by_intervals(pairing, part.logs, part.images)
        ):
            return conflict
    return find_scans_tsv_sidecar_time_conflict(pairing) or find_session_visit_mismatch(
        pairing, problem.numbered_visits
    )


def _select_logs_missing_required_image(logs: list[LoggedScan], pairing: Pairing) -> list[LoggedScan]:
    """Select the logs that lack an image, and that are either analysed or in a visit without any image."""
    paired_visits = {log.attempt.visit for log in pairing}
    return [
        log
        for log in logs
        if log not in pairing and log.assigned_image_name != NO_IMAGE
        if log.scan or (log.volume_count and log.attempt.visit not in paired_visits)
    ]


def _raise_if_task_images_look_mislabeled(problem: _PairingProblem) -> None:
    """Raise `InputError` if the task has no image, but an image with an unknown label has a log's length.

    Otherwise a whole task would be skipped because of its label.
    """
    logs = [log for log in problem.logs if log.scan and log.assigned_image_name != NO_IMAGE]
    for image in () if problem.images else problem.unknown_task_images:
        if any(_has_exact_volume_count_match(log, image) for log in logs):
            attempt, path = logs[0].attempt, image.reconstructions[0].primary_image_path
            raise InputError(
                f"sub-{attempt.owner} has no image of the {attempt.task} task, but {path} has the length of "
                f"one. If it is one, put this line above the first [heading] of {STUDY_FILE}:\n"
                f'task_labels.{attempt.task} = "{image.bids_name.task_label}"\n'
                "Add --study DIR if these logs lie outside that study's `data`. Without a study, "
                "`risklearn init` creates one.\nIf it is not, record that each of these scans has no image:\n"
                f"{format_correction_command(attempt, 'image', NO_IMAGE)}"
            )


def _has_exact_volume_count_match(log: LoggedScan, image: Acquisition) -> bool:
    return (
        bool(image.reconstruction_volume_counts)
        and log.classify_volume_count_match(image) is LengthMatch.EXACT
    )


def _format_pairing_evidence(log: LoggedScan, image: Acquisition, has_time_evidence: bool) -> str:
    """Format the kinds of evidence that pair `log` with `image`."""
    if log.assigned_image_name:
        return RECORD_EVIDENCE
    if log.series_number in image.series_numbers:
        return "series number"
    evidence = ["time"] if has_time_evidence else []
    evidence.append("run number" if image.bids_name.run_index == log.bids_run_number else "order")
    return ", ".join([*evidence, "length"] if _has_exact_volume_count_match(log, image) else evidence)


def _has_different_run_or_visit_number(pair: ScanImagePair) -> bool:
    """Return whether the image's name has another run or visit number than the log."""
    scan, name = pair.scan, pair.image.bids_name
    return name.run_index != scan.bids_run or (
        scan.has_multiple_visits and parse_session_number(name.session_label) != scan.visit
    )


def _format_renumbered_pair_note(pair: ScanImagePair) -> str:
    visit, attempt = f"visit {pair.scan.visit}, " if pair.scan.has_multiple_visits else "", pair.scan.attempt
    return (
        f"{pair.image.bids_name.text} is taken for {visit}run {attempt.run}, {attempt.label}, by "
        f"{pair.evidence}."
    )
