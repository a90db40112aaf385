"""Which of a study's ratings follow a run, and whether they can be shown in the participant's language."""

from contextlib import suppress
from pathlib import Path

from experiment.core.run_spec import REAL_MODES
from experiment.log.attempt_files import Attempt
from experiment.log.index import LogIndex
from experiment.log.ratings import is_excluded_as_test_run, load_rating_responses
from experiment.planning.run_plan import RunPlan
from params.errors import InputError
from params.ratings import Rating
from params.site import Site
from params.study import StudyConfig


def get_rating_language_key(site: Site) -> str:
    """Return the key of the site's language in a rating: its code, or its file's name without extension."""
    return Path(site.language.strip()).stem.lower()


def validate_rating_texts(study: StudyConfig, site: Site) -> None:
    """Raise `InputError` if a rating lacks the language of `site`, or its font lacks a character."""
    language = get_rating_language_key(site)
    for rating in study.settings.ratings:
        from stimuli.text_rendering import validate_font_coverage  # loads Pillow

        source = f"{study.file}, rating `{rating.name}`"
        if language not in rating.question:
            raise InputError(
                f"{source}: this participant's language is {language!r}, but it has texts only in "
                f"{', '.join(rating.question)}. Add `question.{language}` and `labels.{language}`."
            )
        validate_font_coverage(site.font, [rating.question[language], *rating.labels[language]], source)


def list_due_ratings(completed_plan: RunPlan) -> list[Rating]:
    """List the ratings that follow a completed run: first those of every run, then any debrief.

    A debrief that already has an answer is not asked again after a repeat.
    """
    attempt, study = completed_plan.attempt, completed_plan.study
    if not (study and study.settings.ratings and attempt.mode in REAL_MODES):
        return []
    from experiment.planning.progress import load_progress  # loads NumPy

    progress = load_progress(attempt.directory.parent, attempt.owner, study)
    is_due = {
        "run": True,
        "task": attempt.run == completed_plan.run_count,
        "visit": progress.is_visit_complete(attempt.owner, attempt.visit),
    }
    answered = _collect_answered_debrief_keys(progress.index, attempt)
    return [
        rating
        for after in filter(is_due.get, is_due)
        for rating in study.settings.ratings
        if rating.after == after
        and rating.task in (None, attempt.task)
        and rating.get_debrief_key(attempt.task) not in answered
    ]


def _collect_answered_debrief_keys(index: LogIndex, attempt: Attempt) -> set[tuple[str, str]]:
    """Collect the keys of the debrief ratings that were answered in the visit of `attempt`."""
    keys = set()
    for other in index.get_participant_attempts(attempt.owner):
        if other.visit == attempt.visit and not is_excluded_as_test_run(index, other):
            with suppress(InputError):  # the answers of a damaged file are lost, so they are asked again
                keys |= {
                    key
                    for response in load_rating_responses(other)
                    if response.value is not None and (key := response.rating.get_debrief_key(other.task))
                }
    return keys
