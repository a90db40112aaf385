"""Text rendered as alpha masks, which can be mirrored like any image, unlike PsychoPy's `TextStim`."""

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from importlib.metadata import distribution

from PIL import Image, ImageDraw, ImageFont

from params.errors import InputError
from stimuli.text_layout import MIN_FONT_SIZE_PX, RIGHT_TO_LEFT_PATTERN, fit_text

DEFAULT_FONT = "psychopy/assets/fonts/NotoSans-Regular.ttf"
_COMPLEX_SCRIPT_PATTERN = re.compile(r"[\u0900-\u0dff\u0f00-\u109f\u1780-\u17ff]")  # Brahmic scripts


@lru_cache(maxsize=64)
def load_font(font_path: str, size_px: int) -> ImageFont.FreeTypeFont:
    """Load the font at `font_path`, or PsychoPy's Noto Sans if that is empty."""
    try:
        return ImageFont.truetype(
            font_path or str(distribution("psychopy-lib").locate_file(DEFAULT_FONT)), size_px
        )
    except OSError:
        raise InputError(
            f"Site profile: `font` = {font_path!r} is not a font. Name a .ttf or .otf file."
        ) from None


def _needs_manual_bidi_layout(text: str, font: ImageFont.FreeTypeFont) -> bool:
    """Return whether `text` is right-to-left and Pillow lacks FriBiDi, as it does on Windows.

    Pillow then lays out unjoined characters from left to right.
    """
    return font.layout_engine == ImageFont.Layout.BASIC and bool(RIGHT_TO_LEFT_PATTERN.search(text))


def _reshape_arabic_text_if_needed(text: str, font: ImageFont.FreeTypeFont) -> str:
    """Replace Arabic letters with their joined forms, unless Pillow does so itself."""
    if not _needs_manual_bidi_layout(text, font):
        return text
    from arabic_reshaper import reshape

    return str(reshape(text))


def validate_font_coverage(font_path: str, texts: Iterable[str], source_name_for_error: str) -> None:
    """Raise `InputError` if `texts` need glyphs or shaping that are unavailable."""
    from fontTools.ttLib import TTFont

    font = load_font(font_path, MIN_FONT_SIZE_PX)
    text = _reshape_arabic_text_if_needed("".join(texts), font)
    if font.layout_engine == ImageFont.Layout.BASIC and _COMPLEX_SCRIPT_PATTERN.search(text):
        raise InputError(
            f"{source_name_for_error}: this computer cannot join the letters of that script. Install the "
            "FriBiDi library (on Windows, put fribidi.dll beside python.exe), and try again."
        )
    with TTFont(font.path, fontNumber=0, lazy=True) as font_tables:
        code_points = font_tables.getBestCmap() or {}
    missing_characters = [
        character
        for character in dict.fromkeys(text)
        if unicodedata.category(character) not in ("Cc", "Cf") and ord(character) not in code_points
    ]
    if missing_characters:
        example = missing_characters[0]
        raise InputError(
            f"{source_name_for_error}: {font_path or 'the default font'} lacks {len(missing_characters)} of "
            f"their characters, such as {example} ({unicodedata.name(example, 'no name').lower()}). Set "
            "`font` in the site profile to a .ttf or .otf file that has them all."
        )


def render_fitted_text_alpha_mask(
    text: str,
    font_path: str,
    max_size_px: int,
    max_width_px: float = math.inf,
    max_height_px: float = math.inf,
    align: str = "left",
) -> Image.Image:
    """Render wrapped `text` as an alpha mask, at the largest font size up to `max_size_px` that fits."""
    font = load_font(font_path, MIN_FONT_SIZE_PX)
    layout = fit_text(
        _reshape_arabic_text_if_needed(text, font),
        lambda size_px, line: load_font(font_path, size_px).getlength(line),
        max_size_px,
        max_width_px,
        max_height_px,
        align,
    )
    font, lines = load_font(font_path, layout.font_size), layout.lines
    if _needs_manual_bidi_layout(text, font):
        from bidi import get_display

        lines = [get_display(line, base_dir="R") for line in lines]
    mask = Image.new("L", (max(1, math.ceil(layout.width)), layout.line_height * len(lines)))
    draw = ImageDraw.Draw(mask)
    for index, (line, line_width) in enumerate(zip(lines, layout.line_widths, strict=True)):
        position = (mask.width - line_width) * layout.line_alignment, (index + 0.5) * layout.line_height
        draw.text(position, line, 255, font, anchor="lm")
    return mask
