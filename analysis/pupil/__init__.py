"""Eye recordings: their discovery, their alignment with the logs, and the analysis of pupil size."""
