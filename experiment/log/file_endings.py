"""The endings of an attempt's file names: what follows its stem and an underscore, without a copy suffix.

A recorder's own process imports this, so it needs no library.
"""

META_ENDING = "meta.json"
INTRO_ENDING = "intro.json"
INPUTS_ENDING = "inputs.csv"
TRIALS_ENDING = "trials.csv"
END_ENDING = "end.json"
RECORDER_LOG_ENDING = "recorders.json"
RATINGS_ENDING = "ratings.json"
TIMING_PLOT_ENDING = "timing.png"
EYETRACKER_ENDING = "eyetrack.edf"

TABLE_ENDINGS = (INPUTS_ENDING, TRIALS_ENDING)
CORE_ENDINGS = (META_ENDING, *TABLE_ENDINGS, END_ENDING)  # in the order in which they are written
# QC and analyses read these files, so they invalidate cached results.
CONTENT_ENDINGS = (META_ENDING, END_ENDING, TRIALS_ENDING, INPUTS_ENDING, RECORDER_LOG_ENDING)
# No recorder may write these.
RESERVED_ENDINGS = (*CONTENT_ENDINGS, INTRO_ENDING, RATINGS_ENDING, TIMING_PLOT_ENDING)


def insert_suffix(file_ending: str, suffix: str) -> str:
    """Insert `suffix` before the extension of `file_ending`."""
    kind, _, extension = file_ending.rpartition(".")
    return f"{kind}{suffix}.{extension}"
