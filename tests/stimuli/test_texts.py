"""Loading translations, and rendering their characters."""

import re
from pathlib import Path

import matplotlib
import pytest
from PIL import ImageFont, features

import stimuli.texts
from params.errors import InputError
from stimuli import text_rendering
from stimuli.text_layout import wrap_text
from stimuli.texts.catalog import load_texts

TEXTS_DIRECTORY = Path(stimuli.texts.__file__).parent
GERMAN_TOML = (TEXTS_DIRECTORY / "de.toml").read_text(encoding="utf-8")


def load_translation(tmp_path, text, encoding="utf-8"):
    (tmp_path / "ours.toml").write_bytes(text.encode(encoding))
    return load_texts(str(tmp_path / "ours.toml"))


def test_german_has_same_keys_and_placeholders_as_english():
    def find_placeholders(language):
        return {
            key: set(re.findall(r"\{\w+\}", text)) for key, text in load_texts(language).templates.items()
        }

    assert find_placeholders("DE") == find_placeholders("en")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_translation_loads_with_windows_encodings_and_line_endings(tmp_path, encoding):
    assert load_translation(tmp_path, GERMAN_TOML.replace("\n", "\r\n"), encoding) == load_texts("de")


def test_format_text_leaves_braces_and_markup_literal(tmp_path):
    special_text = "{run.__class__} {0} {} { <b>[red]%s$x$ {other}"
    texts = load_translation(
        tmp_path, GERMAN_TOML.replace('"Block {run} von {runs}"', f'"{{run}}/{{runs}} {special_text}"')
    )
    assert texts.format_text("ready.run", run=1, runs=3) == f"1/3 {special_text}"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('sun = "Sonne"', "", "`screens.sun` is missing"),
        ('sun = "Sonne"', 'sunn = "Sonne"', "Did you mean `screens.sun`"),
        ('sun = "Sonne"', 'sun = " "', "`screens.sun`.*in quotes"),
        ('sun = "Sonne"', "sun = 3", "`screens.sun`.*in quotes"),
        ('sun = "Sonne"', "sun = „Sonne“", "straight quotes"),
        ('sun = "Sonne"', f'sun = "{"o" * 601}"', "Shorten it"),
        ('title = "So entsteht der Mix"', "", "`portfolio.example.title` is missing"),
        ('check = "Prüfen"', "", "`lesson.exercise.check` is missing"),
        ("{minutes}", "{Minuten}", "has {Minuten} but lacks {minutes}"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_translation_error_names_file_and_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"ours.toml.*{message}"):
        load_translation(tmp_path, GERMAN_TOML.replace(old, new))


def test_unknown_language_error_lists_choices():
    with pytest.raises(InputError, match=r"'fr'.*Choose en or de.*en\.toml"):
        load_texts("fr")


@pytest.mark.parametrize(
    ("word", "expected_message"), [("太陽", "太 (cjk unified"), ("שמש", "ש (hebrew letter shin)")]
)
def test_characters_missing_from_font_are_rejected_before_window_opens(
    tmp_path, risklearn, word, expected_message
):
    load_translation(tmp_path, GERMAN_TOML.replace('"Sonne"', f'"{word}"'))
    (tmp_path / "site.toml").write_text('language = "ours.toml"')
    result = risklearn("run", "robot", "--participant", "1", "--mode", "lab")
    assert result.returncode == 1 and expected_message in result.stderr and "Set `font`" in result.stderr
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("language", ["en", "de"])
def test_default_font_covers_bundled_texts_greek_and_cyrillic(language):
    assert (
        text_rendering.validate_font_coverage(
            "", [*load_texts(language).templates.values(), "Ήλιος Солнце"], ""
        )
        is None
    )


@pytest.mark.parametrize("engine", ImageFont.Layout)
def test_hebrew_renders_right_to_left_with_either_layout_engine(engine, monkeypatch):
    if engine == ImageFont.Layout.RAQM and not features.check("raqm"):
        pytest.skip("needs FriBiDi")
    file = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
    monkeypatch.setattr(
        text_rendering, "load_font", lambda _, size: ImageFont.truetype(file, size, 0, "", engine)
    )
    mask = text_rendering.render_fitted_text_alpha_mask("לםםם", file, 40)  # only the first letter is tall
    left, _, right, _ = mask.crop((0, 0, mask.width, mask.getbbox()[1] + 3)).getbbox()
    assert 0.7 * mask.width < left < right


def test_text_without_spaces_wraps_within_width():
    font = text_rendering.load_font("", 20)
    lines = wrap_text("太陽と風の割合を決めてください。" * 3, font.getlength, 200)
    assert len(lines) > 1 and all(font.getlength(line) <= 200 and line[0] != "。" for line in lines)
