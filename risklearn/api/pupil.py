"""The public names that need the `pupil` extra."""

from analysis.pupil.pipeline import write_pupil_report
