"""What a practice page knows of its study."""

from typing import Any

from params.files import Schema
from params.protocol import Protocol
from params.site import Site


class PageConfig(Schema):
    """The settings that are embedded in a page. They hold no path of the researcher's computer."""

    study_name: str
    participant: str | None  # None if the participant types their ID
    visit: int
    protocols: list[dict[str, Any]]  # each task's, in the order of play
    site: Site
    templates: dict[str, str]  # the texts, by key
    glyph_histograms: dict[str, list[int]]  # of the page's font, by digit
    risklearn_version: str

    def parse_protocols(self) -> list[Protocol]:
        """Return `protocols`, each as an instance of its task's class."""
        return [Protocol.for_task(values["task"])(**values) for values in self.protocols]
