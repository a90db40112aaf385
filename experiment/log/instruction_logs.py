"""Reading the logs of the instructions that preceded a participant's attempts."""

from collections.abc import Iterable

from experiment.log.attempt_files import Attempt
from experiment.log.file_endings import INTRO_ENDING
from experiment.log.format import IntroductionLog, load_json
from params.errors import InputError


def list_skipped_non_button_steps(instruction_log: IntroductionLog) -> list[str]:
    """List the exercises and questions that the operator skipped, ignoring the button test."""
    return [name for name in instruction_log.skipped if not name.startswith("buttons.")]


def load_best_instruction_log(attempts: Iterable[Attempt]) -> IntroductionLog | None:
    """Load the latest log of full instructions or a refresher, preferring one without skipped steps."""
    records = map(
        _load_instruction_log,
        sorted(attempts, key=lambda attempt: attempt.chronological_sort_key, reverse=True),
    )
    lessons = (record for record in records if record and record.kind in ("full", "refresher"))
    return min(lessons, key=lambda record: bool(list_skipped_non_button_steps(record)), default=None)


def has_completed_instructions(attempts: Iterable[Attempt]) -> bool:
    """Return whether any of `attempts` showed the full instructions or a refresher without a skipped step."""
    record = load_best_instruction_log(attempts)
    return bool(record and not list_skipped_non_button_steps(record))


def _load_instruction_log(attempt: Attempt) -> IntroductionLog | None:
    """Load an attempt's instruction log. A missing or damaged one gives None, so they are shown again."""
    try:
        return load_json(IntroductionLog, attempt.get_path(INTRO_ENDING))
    except InputError:
        return None
