"""A BIDS dataset: events for scans, and behavioural tables for trials outside a scan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from analysis.export.bids_layout import BIDSLayout
from analysis.export.eye_tracking import (
    ONSET_COLUMN_DESCRIPTIONS,
    EyeTrackingExport,
    build_eye_tracking_exports,
    build_screen_onsets_table,
)
from analysis.export.parts import ExportPart, iter_parts_from_manifest_names
from analysis.export.sidecar import build_scan_metadata
from analysis.export.stats_model import build_stats_model
from analysis.export.tables import (
    MISSING_CELL,
    TextTable,
    build_documented_trials_text_table,
    build_events_table,
    encode_tsv,
    load_column_descriptions,
)
from analysis.export.writer import (
    ExportResult,
    FileBundle,
    PartBundles,
    check_conflicts_and_write_bundle,
    encode_json,
    write_export_and_remove_outdated_parts,
)
from analysis.imaging.matrix import build_regressors_and_drop_reasons
from analysis.imaging.scans import Scan, is_synced_to_scanner
from analysis.imaging.spec import EventSpec, Variant
from analysis.logs import Study
from analysis.logs.ratings import build_ratings_sidecar_fields
from analysis.models.series import VISIT_COLUMNS
from analysis.models.spec import ModelingSpec
from analysis.output.directory import OutputSet, compute_file_checksum
from analysis.output.git_ignore import is_listed_in_gitignore
from analysis.output.links import append_by_atomic_replace, is_link, raise_if_any_links
from analysis.output.participants_table import (
    PARTICIPANTS_FILE_NAME,
    load_previously_appended_rows,
    replace_appended_rows_record,
)
from analysis.pupil.discovery import RecordingFile
from experiment.log.attempt_files import Attempt
from experiment.log.chains import AttemptChain
from experiment.log.file_endings import META_ENDING
from experiment.log.practice_results import is_browser_attempt
from params.errors import InputError
from params.files import MAX_SETTINGS_BYTES, read_text

BIDS_VERSION = "1.11.1"
DESCRIPTION_FILE = "dataset_description.json"
LATENT_DESCRIPTION = (
    "The latent `{}` of the fitted model {}, as its step gives it on this trial. Not centred."
)
README_TEMPLATE = """\
# {name}

Events and behavioural tables, exported by risklearn from runs in the mode `{mode}`.

- `func/` has the events of each scan. Onsets count from the first volume in the image file.
  Events are named after their image. Where there was none yet, a run's second scan, after a restart or a
  resume, has 100 added to its number.
- `code/` has each task's model as a BIDS Stats Model.
- `beh/` has the trials of runs without a scanner, and the observation trials before a portfolio scan.
- Any `*_physio.tsv.gz` has one eye's gaze and pupil size, on the clock of the events beside it.
- Each table's sidecar describes its columns, and says how the run went.
"""


def create_or_update_bids_dataset(
    study: Study,
    scans: list[Scan],
    variants: dict[str, Variant],
    layout: BIDSLayout,
    recordings: Mapping[Attempt, RecordingFile],
) -> ExportResult:
    """Create the dataset at `layout.root`, or update its events, tables, eye recordings and stats models."""
    root, table_path = layout.root, layout.root / PARTICIPANTS_FILE_NAME
    eye_exports = build_eye_tracking_exports(recordings, {scan.attempt: scan.clock for scan in scans}, root)
    if any("ScreenSize" not in export.screen_fields for export in eye_exports.values()):
        layout.notes.append(
            "Some runs' site profile lacked `screen_width_cm` or `viewing_distance_cm`, so their gaze has "
            "the coordinate system `custom`, in pixels."
        )
    parts = [
        *_iter_events_file_parts(scans, variants, layout, eye_exports),
        *_iter_behavioral_table_parts(study, layout, eye_exports),
    ]
    subjects = sorted({name.partition("/")[0] for _, bundle in parts for name in bundle})
    # A dataset that a lab tracks with git or DataLad would be incomplete without its events.
    is_git_ignored = not (root / DESCRIPTION_FILE).exists() or is_listed_in_gitignore(root, DESCRIPTION_FILE)
    table_output = OutputSet(root, f"export/{PARTICIPANTS_FILE_NAME}", is_git_ignored)
    has_table = table_path.exists()  # false for a git-annex link whose target has not been fetched
    can_replace_table = not table_path.is_symlink() and (
        not has_table
        or (compute_file_checksum(table_path), PARTICIPANTS_FILE_NAME) in table_output.read_manifest_entries()
    )
    new_rows = (
        _format_rows_for_unlisted_subjects(table_path, subjects)
        if has_table and not can_replace_table
        else []
    )
    changed_paths = [root / "code", table_path] if new_rows or not has_table else [root / "code"]
    raise_if_any_links(filter(is_link, changed_paths))

    result = write_export_and_remove_outdated_parts(
        root, study, scans, parts, layout.notes, layout.sessions.label, is_git_ignored
    )
    for name, content in _build_missing_readme_and_description(study, root).items():
        check_conflicts_and_write_bundle(OutputSet(root, f"export/{name}", is_git_ignored), {name: content})
        result.written.append(root / name)
    for task in dict.fromkeys(scan.task for scan in scans):
        _write_stats_model_unless_edited(root, task, variants[task], is_git_ignored, result)
    if can_replace_table:
        all_subjects = sorted(directory.name for directory in root.glob("sub-*/"))
        check_conflicts_and_write_bundle(
            table_output, {PARTICIPANTS_FILE_NAME: encode_tsv({"participant_id": all_subjects})}
        )
    elif new_rows:
        replace_appended_rows_record(
            root, load_previously_appended_rows(root) | {row.strip().encode() for row in new_rows}
        )
        append_by_atomic_replace(table_path, "".join(new_rows))
        result.notes.append(f"{table_path} has {len(new_rows)} more rows; its other rows are unchanged.")
    return replace(result, paired_scan_count=len(layout.pairs))


def _write_stats_model_unless_edited(
    root: Path, task: str, variant: Variant, is_git_ignored: bool, result_to_update: ExportResult
) -> None:
    """Write the task's stats model unless it was edited, and record the outcome in `result_to_update`."""
    exported_paths = (
        root / name
        for part in iter_parts_from_manifest_names(root)
        if part.file_format == "bids" and part.logs[0].task == task
        for name in OutputSet(root, part.manifest_name).read_recorded_file_names()
    )
    events_paths = sorted(
        path for path in exported_paths if path.match("func/*_events.tsv") and path.is_file()
    )
    if not events_paths:
        return
    name, content = (
        f"code/model-{task}_smdl.json",
        encode_json(build_stats_model(task, variant, events_paths)),
    )
    path, output = root / name, OutputSet(root, f"export/{task}-model", is_git_ignored)
    if path.is_file() and path.read_bytes() == content:
        result_to_update.unchanged.append(path)
    elif is_link(path):
        result_to_update.notes.append(f"{path} is a link, so it is not updated. Delete it to get a new one.")
    elif path.exists() and (compute_file_checksum(path), name) not in output.read_manifest_entries():
        result_to_update.notes.append(
            f"{path} has been edited, so it is not updated. Delete it to get a new one."
        )
    else:
        check_conflicts_and_write_bundle(output, {name: content})
        result_to_update.written.append(path)


def _iter_events_file_parts(
    scans: list[Scan],
    variants: dict[str, Variant],
    layout: BIDSLayout,
    eye_exports: Mapping[Attempt, EyeTrackingExport],
) -> PartBundles:
    """Yield the `func/*_events` files and any eye recording, for each reconstruction of each scan."""
    for scan in scans:
        _, dropped = build_regressors_and_drop_reasons(scan.events, variants[scan.task])
        pairing = {"PairedBy": pair.evidence} if (pair := layout.pairs.get(scan.name)) else {}
        latents = {
            name: {"Description": LATENT_DESCRIPTION.format(name, scan.model)} for name in scan.latents
        }
        table, modelled_count = build_events_table(scan, dropped), scan.modelled_volume_count
        for stem, image_volume_count in layout.map_events_stems_to_volume_counts(scan).items():
            metadata = build_scan_metadata(scan, dropped) | pairing
            metadata["ModelledVolumes"] = min(modelled_count, image_volume_count or modelled_count)
            yield _build_tsv_and_sidecar_part(
                f"{stem.as_posix()}_events",
                table,
                [scan.attempt],
                {"risklearn": metadata},
                latents,
                eye_exports.get(scan.attempt),
            )


def _iter_behavioral_table_parts(
    study: Study, layout: BIDSLayout, eye_exports: Mapping[Attempt, EyeTrackingExport]
) -> PartBundles:
    """Yield the files in `beh/`: runs without a scanner, and the untimed trials before a scan."""
    rows_by_run = {
        task: trials.groupby([*VISIT_COLUMNS, "run"]).indices for task, trials in study.trials.items()
    }
    for chain in study.chains:
        attempt, task = chain.first, chain.first.task
        if is_synced_to_scanner(chain) and not attempt.meta.protocol.untimed_trial_count:
            continue
        subject, task_label = f"sub-{attempt.owner}", task
        trials = study.trials[task].iloc[rows_by_run[task][subject, attempt.visit, attempt.run]]
        metadata: dict[str, Any] = {"Mode": attempt.mode}
        if is_synced_to_scanner(chain):
            # The model is initialised from these trials, so it cannot be refitted from the events alone.
            trials, task_label = trials[trials["phase"] == "observe"], f"{task}observe"
        else:
            metadata |= {"Logs": [member.stem for member in chain.attempts], "Status": chain.last.status}
            derived_columns = ModelingSpec.for_task(task).compute_derived_columns(
                trials, study.protocols[task]
            )
            if "trial_type" in derived_columns:  # BIDS reserves that name for event types
                trials = trials.assign(move_type=derived_columns["trial_type"])
        if len(trials):
            stem = layout.build_relative_run_path_stem(
                subject, attempt.visit, "beh", task_label, attempt.run
            ).as_posix()
            yield _build_tsv_and_sidecar_part(
                f"{stem}_beh",
                build_documented_trials_text_table(trials, task),
                chain.attempts,
                {"TaskName": task_label, "risklearn": metadata},
                {},
            )
            if not is_synced_to_scanner(chain):
                yield from _iter_unscanned_eye_tracking_parts(chain, stem, eye_exports)


def _iter_unscanned_eye_tracking_parts(
    chain: AttemptChain, run_stem: str, eye_exports: Mapping[Attempt, EyeTrackingExport]
) -> PartBundles:
    """Yield each recording of a run without a scanner, with events. Each attempt has its own time zero."""
    for attempt in chain.attempts:
        if attempt in eye_exports:
            acquisition = f"_acq-attempt{attempt.number}" if len(chain.attempts) > 1 else ""
            yield _build_tsv_and_sidecar_part(
                f"{run_stem.replace('_run-', f'{acquisition}_run-')}_events",
                build_screen_onsets_table(attempt),
                chain.attempts,
                ONSET_COLUMN_DESCRIPTIONS | {"risklearn": {"Log": attempt.stem}},
                {},
                eye_exports[attempt],
            )


def _build_tsv_and_sidecar_part(
    stem: str,
    table: TextTable,
    attempts: Sequence[Attempt],
    sidecar_fields: dict[str, Any],
    latent_descriptions: dict[str, Any],
    eye_export: EyeTrackingExport | None = None,
) -> tuple[ExportPart, FileBundle]:
    """Build `STEM.tsv`, `STEM.json` and the files of `eye_export`, and the part that identifies them."""
    attempt, subdirectory = attempts[0], Path(stem).parts[1]
    sidecar: dict[str, Any] = {
        "TaskName": attempt.task,
        "TaskDescription": EventSpec.for_task(attempt.task).summary,
    }
    if (
        attempt.get_path(META_ENDING).exists()
        and attempt.meta.refresh_rate
        and not is_browser_attempt(attempt.meta)
    ):
        sidecar["StimulusPresentation"] = {
            "OperatingSystem": attempt.meta.software["system"],
            "SoftwareName": "PsychoPy",
            "SoftwareVersion": attempt.meta.software["psychopy-lib"],
            "SoftwareRRID": "RRID:SCR_006571",
        }
    files = {}
    if eye_export:
        sidecar["StimulusPresentation"] = sidecar.get("StimulusPresentation", {}) | eye_export.screen_fields
        files = eye_export.build_bundle(stem.removesuffix("_events"))
    sidecar |= build_ratings_sidecar_fields(attempts[-1])
    descriptions = latent_descriptions | load_column_descriptions(attempt.task)
    sidecar |= {name: descriptions[name] for name in table}
    files |= {f"{stem}.tsv": encode_tsv(table), f"{stem}.json": encode_json(sidecar | sidecar_fields)}
    session = subdirectory.removeprefix("ses-") if subdirectory.startswith("ses-") else ""
    return ExportPart.from_attempts("bids", "main", attempts, session), files


def _build_missing_readme_and_description(study: Study, root: Path) -> FileBundle:
    """Build the dataset description and README if absent. Users edit them, so they are never updated."""
    is_real_data = study.mode not in ("simulated", "emulate", "practice")
    title = "risklearn study" if is_real_data else f"risklearn study ({study.mode})"
    description = {"Name": title, "BIDSVersion": BIDS_VERSION, "DatasetType": "raw"}
    files = {
        DESCRIPTION_FILE: encode_json(description | {"GeneratedBy": [{"Name": "risklearn"}]}),
        "README": README_TEMPLATE.format(name=title, mode=study.mode).encode(),
    }
    return {name: content for name, content in files.items() if not any(root.glob(f"{name}*"))}


def _format_rows_for_unlisted_subjects(table_path: Path, subjects: list[str]) -> list[str]:
    """Format the lines to append for `subjects` that the table lacks, which BIDS requires it to list."""
    text = read_text(table_path, MAX_SETTINGS_BYTES)
    header, *rows = [line.split("\t") for line in text.splitlines()] or [[""]]
    if header[0] != "participant_id" or b"\0" in table_path.read_bytes():
        raise InputError(
            f"{table_path}: BIDS requires UTF-8, tabs, and `participant_id` as the first column. Save the "
            "file in that format."
        )
    listed_subjects, newline = {row[0].strip() for row in rows}, "\r\n" if "\r\n" in text else "\n"
    empty_cells = f"\t{MISSING_CELL}" * (len(header) - 1)
    lines = [subject + empty_cells + newline for subject in subjects if subject not in listed_subjects]
    return [newline + lines[0], *lines[1:]] if lines and not text.endswith("\n") else lines
