"""The stages of `export`: select scans, fit and replay models, build events, and write files."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from analysis.bids.exclusion import pair_images_and_apply_exclusions
from analysis.bids.settings import ImageSettings
from analysis.export.bids import create_or_update_bids_dataset
from analysis.export.bids_layout import BIDSLayout
from analysis.export.sidecar import format_scan_anomaly_notes
from analysis.export.timing import iter_removal_parts_for_excluded_scans, iter_timing_and_script_parts
from analysis.export.writer import ExportResult, write_export_and_remove_outdated_parts
from analysis.imaging.scans import (
    Scan,
    ScanClocks,
    build_scan_clocks,
    fit_model_and_build_scans,
    is_synced_to_scanner,
)
from analysis.imaging.spec import EventSpec, Variant
from analysis.imaging.variants import get_variant, get_variants
from analysis.logs import Study
from analysis.logs.inclusion import compute_exclusion_reason_by_visit, format_exclusion_notes
from analysis.models import Model, get_model
from analysis.output.lock import lock_output_directory
from analysis.pupil.discovery import find_recordings_with_notes
from experiment.log.file_endings import TRIALS_ENDING
from params.errors import InputError


def export_study(
    study: Study,
    file_format: str,
    output_directory: Path,
    *,
    model: Model | str | Path | None = None,
    variant: str = "main",
    fmriprep: Path | None = None,
    recordings: Path | None = None,
    **image_options: Any,
) -> ExportResult:
    """Export the study's selected runs, replacing an earlier export. Validation precedes any writing.

    `recordings` is the directory of the eye recordings for BIDS, if they are not beside the logs.
    `image_options` are the fields of `ImageSettings`, such as `trimmed` and `session`.
    """
    settings = ImageSettings(**image_options)
    _validate_export_options(file_format, output_directory, variant, fmriprep, settings)
    if recordings and file_format != "bids":
        raise InputError(f"--recordings applies only to --format bids, not {file_format}. Omit it.")
    model = None if model is None else get_model(model)
    variants = _select_named_variant_by_task(study, variant)

    # Select the scans.
    clocks = {task: build_scan_clocks(study, task, settings.trimmed) for task in variants}
    _validate_scans_exist_for_options(clocks, study, file_format, settings.trimmed, model)
    notes = [*study.notes, *_list_skip_notes_and_require_metadata(study, file_format)]
    eye_files, eye_notes = (
        find_recordings_with_notes(study, recordings) if file_format == "bids" else ({}, [])
    )
    notes += eye_notes
    if model:
        variants[model.task], variant_notes = _adapt_variant_to_model(variants[model.task], model)
        notes += [] if file_format == "bids" else variant_notes
    runs, excluded_scans, image_notes = None, list[Scan](), list[str]()
    if fmriprep:
        study, clocks, paired_runs, excluded_scans, image_notes = pair_images_and_apply_exclusions(
            study, clocks, fmriprep, settings
        )
        if not (runs := {run.scan.name: run for run in paired_runs}):
            raise InputError(f"--fmriprep {fmriprep}: it has no image of these scans that can be analysed.")

    # Fit and replay the models, and build the events.
    scans = [
        scan for task in variants for scan in fit_model_and_build_scans(study, task, clocks[task], model)
    ]
    if study.named_run and any(scan.model for scan in scans):
        notes += study.load_trials_with_sibling_runs(study.named_run.task)[1]
    scans, exclusion_notes = _attach_exclusion_reasons_with_notes(study, variants, scans)
    notes += [*image_notes, *exclusion_notes, *format_scan_anomaly_notes(scans, variants)]

    # Write the files.
    with lock_output_directory(output_directory):
        if file_format == "bids":
            layout = BIDSLayout(output_directory, study, scans, settings, notes)
            return create_or_update_bids_dataset(study, scans, variants, layout, eye_files)
        parts = [
            *iter_removal_parts_for_excluded_scans(file_format, excluded_scans, variants),
            *iter_timing_and_script_parts(file_format, scans, variants, runs, output_directory),
        ]
        return replace(
            write_export_and_remove_outdated_parts(output_directory, study, scans, parts, notes),
            paired_scan_count=len(runs or ()),
        )


def _validate_export_options(
    file_format: str, output_directory: Path, variant: str, fmriprep: Path | None, settings: ImageSettings
) -> None:
    if file_format not in ("bids", "spm", "fsl", "afni"):
        raise InputError(f"--format {file_format}: choose bids, spm, fsl or afni.")
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"--out {output_directory}: expected a directory, but found a file.")
    if file_format == "bids" and variant.lower() != "main":
        raise InputError(
            f"--variant {variant}: BIDS events hold the modulators of every variant. Omit the option."
        )
    if fmriprep and file_format in ("bids", "fsl"):
        raise InputError(f"--fmriprep applies only to --format spm and afni, not {file_format}. Omit it.")
    # A BIDS export pairs scans with the raw images in the output directory, so it accepts these.
    pairing_options = {
        "--session": settings.session,
        "--ran-on": settings.ran_on,
        "--trimmed-end": settings.trimmed_end,
    }
    fmriprep_options = {
        **({} if file_format == "bids" else pairing_options),
        "--space": settings.space,
        "--reconstruction": settings.reconstruction,
        "--confound": settings.confounds,
        "--max-motion": settings.max_motion,
        "--exclude-run": settings.excluded_runs,
        "--bids": settings.bids,
    }
    for option, value in fmriprep_options.items():
        if value and not fmriprep:
            raise InputError(f"{option} requires --fmriprep. Add --fmriprep, or omit {option}.")


def _select_named_variant_by_task(study: Study, variant_name: str) -> dict[str, Variant]:
    """Return the named variant of each task that has it."""
    if variant_name.lower() == "fir":
        raise InputError("--variant fir: export the main variant, and choose FIR as your software's basis.")
    tasks = [task for task in study.trials if variant_name.lower() in get_variants(task)]
    return {task: get_variant(task, variant_name) for task in tasks or study.trials}


def _validate_scans_exist_for_options(
    clocks: Mapping[str, ScanClocks], study: Study, file_format: str, trimmed: bool, model: Model | None
) -> None:
    """Raise `InputError` if there is no scan to export, or none to which `trimmed` or `model` applies."""
    all_clocks = [clock for task_clocks in clocks.values() for clock in task_clocks.values()]
    if trimmed and not any(clock.dummies == "trimmed" for clock in all_clocks):
        raise InputError(
            "--trimmed: according to their site profile and protocol, none of these scans saved a dummy "
            "volume. Omit the option, and analyse the complete image files."
        )
    if model and not clocks.get(model.task):
        raise InputError(
            f"--model {model.name}: it is a model of the {model.task} task, and no {model.task} scan is "
            "among those to export. Check the logs and --variant, or omit the option."
        )
    if not all_clocks and not (file_format == "bids" and study.chains):
        raise InputError(
            "No run has scanner pulses, so there are no onsets to export. Name the logs of a scan, "
            "each with its `_inputs.csv` and `_meta.json`. For the logs of lab runs, use --format bids."
        )


def _list_skip_notes_and_require_metadata(study: Study, file_format: str) -> list[str]:
    """Name the runs that cannot be exported. Raise `InputError` for a scanner run without metadata."""
    runs = study.runs
    log_names = {attempt.get_path(TRIALS_ENDING).name for chain in study.chains for attempt in chain.attempts}
    table_names = runs.loc[runs["used"] & ~runs["file"].isin(log_names), "file"].unique()
    notes = [f"{name} is left out: it is not a log under its own name." for name in table_names]
    for chain in study.chains:
        if chain.first.mode == "scanner" and not is_synced_to_scanner(chain):
            raise InputError(
                f"{chain.first.get_path('meta.json')}: no such file. Put it beside the trials file."
            )
    if file_format != "bids" and (
        unscanned_count := sum(not is_synced_to_scanner(chain) for chain in study.chains)
    ):
        notes.append(f"{unscanned_count} runs without a scanner are left out; --format bids exports them.")
    return notes


def _adapt_variant_to_model(variant: Variant, model: Model) -> tuple[Variant, list[str]]:
    """Return `variant` if `model` supplies its modulators, else a variant of its latents and a note."""
    missing_latents = variant.find_missing_latents(model.latents)
    if not missing_latents and any(term.latents for term in variant.terms):
        return variant, []
    reason = f"also needs {', '.join(missing_latents)}" if missing_latents else "uses no model"
    if variant.name != "main":
        raise InputError(
            f"--variant {variant.name} {reason}, so --model {model.name} cannot supply its modulators. Omit "
            "one of the two options."
        )
    adapted = EventSpec.for_task(model.task).build_variant_modulated_by_latents(model.name, model.latents)
    return adapted, [f"{adapted.description}, in place of the variant {variant.name}, which {reason}."]


def _attach_exclusion_reasons_with_notes(
    study: Study, tasks: Iterable[str], scans: list[Scan]
) -> tuple[list[Scan], list[str]]:
    """Return `scans` with the inclusion rule's `exclusion_reason`, and notes on the excluded visits."""
    reasons = {
        task: compute_exclusion_reason_by_visit(
            study.load_trials_with_sibling_runs(task)[0], study.protocols[task]
        )
        for task in tasks
    }
    marked_scans = [
        replace(scan, exclusion_reason=reasons[scan.task].get((scan.subject, scan.visit), ""))
        for scan in scans
    ]
    return marked_scans, [note for task in reasons for note in format_exclusion_notes(task, reasons[task])]
