"""The specification of a task's pupil analysis, and the choice of its model and variables."""

from collections.abc import Collection, Sequence
from typing import ClassVar

import pandas as pd

from analysis.models import Model
from params.task_registry import load_task_class

ABSOLUTE_SUFFIX = "_abs"


class PupilSpec:
    """The base class for the event and the regressors of a task's pupil analysis."""

    module_template: ClassVar[str] = "analysis.tasks.{}.pupil"
    event: ClassVar[str]  # the logged screen that shows the outcome which the model learns from
    variable_labels: ClassVar[dict[str, str]]  # the default variables, with their titles in the report
    optional_onsets: ClassVar[tuple[str, ...]] = ("movement",)  # the presence of each is a covariate

    @staticmethod
    def for_task(task: str) -> PupilSpec:
        """Return the specification of `task`. Raise `InputError` if it has none."""
        return load_task_class(PupilSpec, task)()

    def select_variables(self, model: Model, log_columns: Collection[str], names: Sequence[str]) -> list[str]:
        """Return those of `names` that the model or the log supplies, or else the default variables.

        If the model does not supply the task's defaults, its latents are used, or else its prediction.
        """
        columns = {"predicted", *model.latents, *log_columns}
        available = columns | {name + ABSOLUTE_SUFFIX for name in columns}
        if selected := [name for name in dict.fromkeys(names) if name in available]:
            return selected
        has_defaults = available.issuperset(self.variable_labels)
        return list(self.variable_labels if has_defaults else model.latents or ["predicted"])


def compute_variable(trials: pd.DataFrame, name: str) -> pd.Series:
    """Return the column `name`, or for `NAME_abs` the absolute value of the column `NAME`."""
    column = trials[name] if name in trials else trials[name.removesuffix(ABSOLUTE_SUFFIX)].abs()
    return column.astype(float)
