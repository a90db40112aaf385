"""Building the self-contained HTML file with a study's practice."""

import base64
import gzip
import io
import math
import string
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import override

from fontTools import subset
from fontTools.ttLib import TTFont
from jinja2 import Environment, PackageLoader, StrictUndefined

from experiment.core.run_spec import build_run_spec, get_planned_run_count
from experiment.core.task import Task
from experiment.log.index import load_participant_index
from experiment.planning.participant_settings import (
    ParticipantSettings,
    build_participant_protocol,
    build_participant_settings,
    resolve_language_code_or_file,
)
from experiment.planning.participants import load_participants_table, validate_new_id
from experiment.web.archives import build_bytecode_zip, iter_python_sources
from experiment.web.browser.config import PageConfig
from experiment.web.runtime import PYODIDE_VERSION, load_or_download_runtime
from params.errors import ArgumentError, InputError
from params.identity import ID_PATTERN, validate_participant_id
from params.site import find_site_file, load_site
from params.study import StudyConfig
from params.utils.atomic import write_atomic
from stimuli.icons import ICONS, MaskPainter, Point
from stimuli.luminance import get_glyph_histogram
from stimuli.shapes import DIGITS, GREY
from stimuli.text_layout import MIN_FONT_SIZE_PX, RIGHT_TO_LEFT_PATTERN
from stimuli.text_rendering import load_font, validate_font_coverage
from stimuli.texts.catalog import LANGUAGES, TextCatalog, load_texts

PAGE_SIGNATURE = b"<!doctype html>\n<!-- risklearn practice page"  # the start of templates/page.html
LESSON_DURATION_S, REFRESHER_DURATION_S = 600, 180  # per task; estimates, as both are self-paced
# The prefixes of the modules that only a desktop needs.
DESKTOP_MODULE_PREFIXES = tuple(
    f"experiment/{name}/"
    for name in ("console", "devices", "gui", "preflight", "presenter", "qc", "scaffold", "study", "transfer")
)


def write_practice_page(
    study: StudyConfig,
    output_path: Path,
    participant: str | None = None,
    visit: int = 1,
    language: str | None = None,
) -> None:
    """Write the page to `output_path`, which must be new or an earlier practice page.

    Without a `participant`, the page asks for the ID, and has the study's protocols with no accommodations.
    `language` defaults to the participant's, or else the site's.
    """
    _validate_output_path(output_path)
    config, font_path = build_page_config_and_find_font(study, participant, visit, language)
    write_atomic(output_path, _render_page(config, font_path, study.settings.contact.strip()).encode())


def _validate_output_path(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"{path}: expected the name of an HTML file, such as practice.html.")
    if not path.parent.is_dir():
        raise InputError(f"{path.parent}: no such directory.")
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(PAGE_SIGNATURE)) != PAGE_SIGNATURE:
                raise InputError(f"{path} exists, and is not a practice page. Choose another name.")


def _load_participant_settings(study: StudyConfig, participant: str | None) -> ParticipantSettings:
    if participant is None:
        return ParticipantSettings()
    validate_participant_id(participant)
    index = load_participant_index(study.data_directory, participant)
    validate_new_id(index, participant, [listed_id for listed_id, _ in load_participants_table(study).values])
    return build_participant_settings(index, participant)


def build_page_config_and_find_font(
    study: StudyConfig, participant: str | None, visit: int, language: str | None
) -> tuple[PageConfig, str]:
    """Return the page's settings, and the path of the site's font, which must not enter them."""
    if not 1 <= visit <= study.settings.visits:
        raise ArgumentError("visit", visit, f"the study has visits 1 to {study.settings.visits}.")
    settings = _load_participant_settings(study, participant)
    lab_site = load_site(find_site_file(None, study.directory))
    language = language or settings.language
    language = resolve_language_code_or_file(study, language) if language else lab_site.language
    texts = load_texts(language)
    templates = texts.templates
    if not (texts.has_group("web") and texts.has_group("lesson")):
        raise InputError(f"{language} lacks the `web` or `lesson` tables. Translate those of en.toml.")
    validate_font_coverage(lab_site.font, [DIGITS, *templates.values()], f"Texts {language!r}")
    tasks = sorted(study.settings.tasks, key=lambda task: task != settings.first_task)
    config = PageConfig(
        study_name=study.settings.name,
        participant=participant,
        visit=visit,
        protocols=[
            build_participant_protocol(study, task, settings).model_dump(mode="json") for task in tasks
        ],
        # The slider responds as it will in the lab.
        site=load_site(
            language=Path(language).name.lower() if language.lower() in LANGUAGES else Path(language).name,
            left_keys=["left"],
            right_keys=["right"],
            holds=lab_site.holds,
            tap_step=lab_site.tap_step,
        ),
        templates=dict(templates),
        glyph_histograms={
            glyph: get_glyph_histogram(glyph, lab_site.font) for glyph in DIGITS + templates["decimal_mark"]
        },
        risklearn_version=version("risklearn"),
    )
    return config, lab_site.font


def _render_page(config: PageConfig, font_path: str, contact: str) -> str:
    sources = iter_python_sources("experiment", "stimuli", "params", "_risklearn_shadowing")
    application = build_bytecode_zip(
        member for member in sources if not member[0].startswith(DESKTOP_MODULE_PREFIXES)
    )
    compressed_files = load_or_download_runtime() | {"risklearn.zip": gzip.compress(application, 6, mtime=0)}
    texts, minutes = TextCatalog(config.templates), _estimate_duration_minutes(config)
    all_text = "".join(config.templates.values())
    environment = Environment(
        loader=PackageLoader("experiment.web"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template("page.html").render(
        config=config.model_dump(mode="json"),
        texts={key.removeprefix("web."): texts.format_text(key, minutes=minutes) for key in texts.templates},
        language=config.site.language if config.site.language in LANGUAGES else "",
        direction="rtl" if RIGHT_TO_LEFT_PATTERN.search(config.templates["web.title"]) else "ltr",
        contact=contact,
        id_pattern=ID_PATTERN,
        background=GREY,
        font=_subset_font(font_path, all_text + contact + DIGITS + string.printable),
        icons={name: _PolygonRecorder(name).polygons for name in ICONS},
        compressed_files=compressed_files,
        pyodide_version=PYODIDE_VERSION,
    )


def _estimate_duration_minutes(config: PageConfig) -> int:
    """Estimate the duration of all runs and their instructions, rounded up to 5 minutes."""
    duration_s = 0.0
    for protocol in config.parse_protocols():
        for run in range(1, get_planned_run_count(protocol, "practice", config.visit) + 1):
            spec = build_run_spec(protocol, "0", "practice", run, visit=config.visit)
            task = Task.for_task(protocol.task)(protocol, spec)
            duration_s += task.compute_total_duration_s(range(1, task.total_trial_count + 1))
        duration_s += REFRESHER_DURATION_S if spec.is_refresher else LESSON_DURATION_S
    return 5 * math.ceil(duration_s / 300)


def _subset_font(font_path: str, text: str) -> bytes:
    """Return a WOFF font with only the glyphs of `text`."""
    subsetter, buffer = subset.Subsetter(subset.Options(name_IDs=["*"])), io.BytesIO()
    subsetter.populate(text=text + text.upper())
    with TTFont(load_font(font_path, MIN_FONT_SIZE_PX).path, fontNumber=0) as font:
        subsetter.subset(font)
        font.flavor = "woff"
        font.save(buffer)
    return buffer.getvalue()


class _PolygonRecorder(MaskPainter):
    """A painter that lists an icon's polygons, each with whether it erases, for templates/canvas.js."""

    def __init__(self, icon_name: str) -> None:
        self.polygons: list[tuple[bool, list[Point]]] = []
        ICONS[icon_name](self)

    @override
    def draw_polygon(self, points: Iterable[Point], alpha: int = 255) -> None:
        self.polygons.append((not alpha, [(round(x, 3), round(y, 3)) for x, y in points]))
