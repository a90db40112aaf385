"""The `risklearn pupil` command."""

from pathlib import Path

from risklearn.options.models import DEFAULT_LOG_OPTIONS, LogOptions, WorkerOptions
from risklearn.options.output_lock import wrap_in_output_lock


@wrap_in_output_lock
def pupil(
    path: Path | None = None,
    /,
    *,
    out: Path,
    recordings: Path | None = None,
    model: str | None = None,
    variable: tuple[str, ...] = (),
    logs: LogOptions = DEFAULT_LOG_OPTIONS,
    work: WorkerOptions = WorkerOptions(),
) -> None:
    """Align EyeLink recordings with the logs, regress pupil size on a model's variables, and test the group.

    Running it again reads only new or changed recordings.

    Parameters
    ----------
    path
        A trials file, or a directory that is searched for them.
        Default: the study's data.
    out
        The directory for the tables and report.html. They replace those of an earlier pupil.
    recordings
        A directory that is searched for EDF and ASC files. Default: the files beside the logs.
    model
        A learning model of either task, by name or as a .py file. Default: each paper's model.
    variable
        A latent variable or numeric log column to regress on, in place of the task's own. NAME_abs is the
        absolute value of NAME. Can be repeated.
    """
    workers = work.check_output_and_build_workers(out)
    study = logs.load_study_and_register_output(path, out)

    from analysis.pupil.pipeline import (
        write_pupil_report,
    )  # slow to import, so invalid input is reported first

    report = write_pupil_report(
        study, out, recordings=recordings, model=model, variables=variable, workers=workers
    )
    workers.prune_cache()
    print(*report.summary, f"Report: {report.page}", sep="\n")
