"""The pupil analysis of the robot task."""

from analysis.pupil.spec import PupilSpec


class RobotPupilSpec(PupilSpec):
    """The response to the target's move, by the size of the model's prediction error."""

    event = "target"
    variable_labels = {"model_error_abs": "Surprise"}
    optional_onsets = ("movement", "switch")
