"""The format of the results file that practice in a browser saves, and that `merge` imports."""

import hashlib
import json
from typing import Literal, Self

from experiment.log.format import FORMAT_VERSION, AttemptMeta
from params.files import Schema

BROWSER_KEY = "browser"  # in the `software` of every attempt that was merged from a results file


class PracticeResults(Schema):
    """The log files of one participant's practice for one visit."""

    kind: Literal["risklearn practice results"] = "risklearn practice results"
    format: int = FORMAT_VERSION
    study_name: str
    participant: str
    visit: int
    files: dict[str, str]  # the text of each log file, by file name
    checksum: str = ""

    def compute_checksum(self) -> str:
        """Hash all other fields. It reveals editing and damage, but is no signature: it has no secret."""
        values = self.model_dump(exclude={"checksum"})
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()

    def add_checksum(self) -> Self:
        """Return a copy with its `checksum` set."""
        return self.model_copy(update={"checksum": self.compute_checksum()})


def is_browser_attempt(meta: AttemptMeta) -> bool:
    """Return whether the attempt was played in a browser, without an operator or a lab's hardware."""
    return BROWSER_KEY in meta.software
