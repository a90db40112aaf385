"""One participant's practice in a page: its runs, the storing of their logs, and the results file."""

import json
import platform
import typing
from collections.abc import Coroutine
from dataclasses import replace
from pathlib import Path
from typing import Any

from experiment.engine.runner import Runner
from experiment.instructions.run_setup import introduce_run_and_create_runner
from experiment.instructions.runner import InstructionPage, InstructionRunner
from experiment.log.file_endings import END_ENDING
from experiment.log.format import IntroductionLog
from experiment.log.practice_results import PracticeResults
from experiment.planning.run_plan import RunPlan
from experiment.web.browser.backend import BrowserBackend, BrowserDisplay
from experiment.web.browser.config import PageConfig
from experiment.web.browser.drawing import SceneEncoder
from experiment.web.browser.planning import PracticePlanner
from stimuli import layouts
from stimuli.luminance import GLYPH_HISTOGRAMS
from stimuli.texts.catalog import TextCatalog


class PageHost(typing.Protocol):
    """What templates/main.js provides."""

    browser: str  # the user agent
    computer_id: str

    def measure_text(self, font_size: int, text: str, /) -> float:
        """Return the width of `text` in the units of `font_size`."""

    def draw(self, commands_json: str, /) -> None:
        """Replace the picture."""

    def store_files(self, texts_by_name_json: str, /) -> None:
        """Store files in one transaction."""


class PracticeSession:
    """The practice of `participant`, continued from the stored files. The page calls `step` every frame."""

    def __init__(
        self, config_json: str, participant: str, stored_files_json: str, host: PageHost, data_directory: str
    ) -> None:
        self._config = config = PageConfig.model_validate_json(config_json)
        self._participant, self._host, self._texts = participant, host, TextCatalog(config.templates)
        GLYPH_HISTOGRAMS.update({(glyph, ""): counts for glyph, counts in config.glyph_histograms.items()})
        self._directory = Path(data_directory, f"sub-{participant}")
        self._directory.mkdir(parents=True)
        self._stored_files: dict[str, str] = json.loads(stored_files_json)
        for name, text in self._stored_files.items():
            (self._directory / name).write_bytes(text.encode())
        self._planner = PracticePlanner(config, participant, self._directory.parent)
        self._store_changed_files()
        self.backend = BrowserBackend(BrowserDisplay(SceneEncoder(host.measure_text), host.draw), config.site)
        self._runner: Runner | None = None
        self._stored_trial = 0
        self._coroutine: Coroutine[Any, Any, None] = self._run_remaining_practice()

    def step(self, timestamp_ms: float, events_json: str) -> bool:
        """Process the input, and draw the next frame. Return False once the practice is over."""
        self.backend.begin_frame(timestamp_ms, json.loads(events_json))
        try:
            self._coroutine.send(None)
        except StopIteration:
            return False
        if self._runner and self._runner.task.trial != self._stored_trial:
            self._stored_trial = self._runner.task.trial
            self._store_changed_files(self._runner.log.attempt.stem)
        return True

    def start_next_round(self) -> None:
        """Begin the whole practice again, with new sequences."""
        self._planner.round_count += 1
        self._coroutine = self._run_remaining_practice()

    @property
    def has_results(self) -> bool:
        """Whether any attempt has ended."""
        return any(name.endswith(f"_{END_ENDING}") for name in self._stored_files)

    def build_results_file_name(self) -> str:
        """Build a name that distinguishes the file from those with fewer runs, which may have been saved."""
        round_count = self._planner.round_count
        round_suffix = f"-round-{round_count}" if round_count > 1 else ""
        progress_suffix = "-unfinished" if self._planner.plan_next_run() else ""
        return (
            f"practice-sub-{self._participant}-visit-{self._config.visit}{round_suffix}{progress_suffix}.json"
        )

    def build_results_json(self) -> str:
        """Build the results file from every attempt that has ended."""
        files, config = self._stored_files, self._config
        results = PracticeResults(
            study_name=config.study_name,
            participant=self._participant,
            visit=config.visit,
            files={
                name: text
                for name, text in files.items()
                if f"{name.rpartition('_')[0]}_{END_ENDING}" in files
            },
        )
        return results.add_checksum().model_dump_json(indent=1)

    async def _run_remaining_practice(self) -> None:
        previous_task = None
        while plan := self._planner.plan_next_run():
            if previous_task not in (None, plan.protocol.task):
                await self._show_task_change_page()
            previous_task = plan.protocol.task
            runner = await introduce_run_and_create_runner(
                self.backend, self._add_browser_provenance(plan), self._texts
            )
            self.backend.clear_display_and_device_incidents()
            self._runner, self._stored_trial = runner, 0
            await runner.run_async()
            self._runner = None
            self._store_changed_files()

    def _add_browser_provenance(self, plan: RunPlan) -> RunPlan:
        values = {"study_name": self._config.study_name, "computer_id": self._host.computer_id}
        software = {
            "python": platform.python_version(),
            "browser": self._host.browser,
            "risklearn": self._config.risklearn_version,
        }
        return replace(plan, provenance=plan.provenance.model_copy(update=values), software=software)

    async def _show_task_change_page(self) -> None:
        title, text = (self._texts.format_text(f"web.{key}") for key in ("next_task_title", "next_task"))
        page = InstructionPage("next_task", layouts.build_illustration_above_text_page(title, text))
        unused_log = IntroductionLog(kind="reminder", language=self._config.site.language)
        await InstructionRunner(self.backend, self._texts, unused_log).show_pages_with_button_navigation(
            [page]
        )

    def _store_changed_files(self, name_prefix: str = "sub-") -> None:
        texts = {path.name: path.read_bytes().decode() for path in self._directory.glob(f"{name_prefix}*")}
        if changed_files := dict(texts.items() - self._stored_files.items()):
            self._stored_files |= changed_files
            self._host.store_files(json.dumps(changed_files))
