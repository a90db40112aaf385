"""The `risklearn export` command."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from risklearn.options.images import DEFAULT_IMAGE_OPTIONS, ImageOptions
from risklearn.options.models import DEFAULT_LOG_OPTIONS, LogOptions


def export(
    path: Path | None = None,
    /,
    *,
    file_format: Annotated[str, Parameter(name="--format")],
    out: Path,
    model: str | None = None,
    variant: str = "main",
    fmriprep: Path | None = None,
    recordings: Path | None = None,
    images: ImageOptions = DEFAULT_IMAGE_OPTIONS,
    logs: LogOptions = DEFAULT_LOG_OPTIONS,
) -> None:
    """Write events and models for BIDS, SPM, FSL or AFNI. They replace those of an earlier export.

    Parameters
    ----------
    path
        A trials file, or a directory that is searched for them.
        Default: the study's data.
    file_format
        bids (a data set), spm (conditions and a batch), fsl (three-column files) or afni (a script).
    out
        The directory to write to. It can be an existing BIDS data set.
    model
        A learning model of either task, by name or as a .py file, whose fit gives that task's modulators.
        Default: correlation for portfolio, and none for robot.
    variant
        The imaging model for SPM, FSL or AFNI, such as at_choice. docs/reference/imaging.md lists them.
    fmriprep
        The directory of fMRIPrep's derivatives, for the images and confounds in the SPM or AFNI script.
    recordings
        A directory that is searched for EDF and ASC eye recordings, for bids. Default: those beside the logs.
    """
    from analysis.export.pipeline import export_study

    study = logs.load_study_and_register_output(path, out)
    result = export_study(
        study,
        file_format.lower(),
        out,
        model=model,
        variant=variant,
        fmriprep=fmriprep,
        recordings=recordings,
        **images.to_settings_kwargs(),
    )
    for note in result.notes:
        print(f"Note: {note}")
    if result.paired_scan_count:
        print(
            f"Paired {result.paired_scan_count} scans with images, by their run numbers unless a note "
            "says otherwise."
        )
    unchanged = f"; {len(result.unchanged)} were there already" if result.unchanged else ""
    print(f"Wrote {len(result.written)} files of {study.mode} runs to {out}{unchanged}.")
    if result.removed:
        print(f"Removed {len(result.removed)} files of an earlier export that were out of date.")
