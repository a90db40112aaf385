"""Relative luminance of colors and numbers on an sRGB screen, from 0 for black to 1 for white."""

from functools import cache
from itertools import product

from stimuli.shapes import Color, Number

GLYPH_SIZE_PX = 64  # about the size at which numbers are drawn
RGB_LUMINANCE_WEIGHTS = 0.2126, 0.7152, 0.0722
# A cache by glyph and font path. A browser has no Pillow, so it fills this from its page.
GLYPH_HISTOGRAMS: dict[tuple[str, str], list[int]] = {}


def compute_luminance(color: tuple[float, ...]) -> float:
    """Return the relative luminance of an sRGB color with channels from 0 to 255."""
    linear_channels = (
        channel / 3294.6 if channel <= 10.31 else ((channel / 255 + 0.055) / 1.055) ** 2.4
        for channel in color
    )
    return sum(
        weight * channel for weight, channel in zip(RGB_LUMINANCE_WEIGHTS, linear_channels, strict=True)
    )


def compute_area_luminance_added_by_number(number: Number, font_path: str, background: Color) -> float:
    """Return the luminance that `number` adds to `background`, integrated over area in viewport units."""
    return number.size**2 * sum(
        _compute_added_glyph_luminance(glyph, font_path, number.color, background) for glyph in number.text
    )


def get_glyph_histogram(glyph: str, font_path: str) -> list[int]:
    """Return the number of pixels of the rendered `glyph` at each alpha value."""
    if (glyph, font_path) not in GLYPH_HISTOGRAMS:
        from stimuli.text_rendering import render_fitted_text_alpha_mask

        mask = render_fitted_text_alpha_mask(glyph, font_path, GLYPH_SIZE_PX)
        GLYPH_HISTOGRAMS[glyph, font_path] = mask.histogram()
    return GLYPH_HISTOGRAMS[glyph, font_path]


@cache
def _compute_added_glyph_luminance(glyph: str, font_path: str, color: Color, background: Color) -> float:
    pixel_counts = get_glyph_histogram(glyph, font_path)
    blended_colors = (
        tuple(back + (front - back) * alpha / 255 for front, back in zip(color, background, strict=True))
        for alpha in range(256)
    )
    total_luminance = sum(
        count * compute_luminance(blended_color)
        for count, blended_color in zip(pixel_counts, blended_colors, strict=True)
        if count
    )
    return (total_luminance - sum(pixel_counts) * compute_luminance(background)) / GLYPH_SIZE_PX**2


def find_gray_nearest_to_luminance(luminance: float) -> Color:
    """Return the grey nearest to `luminance`. Channels may differ by 1, for steps finer than 8 bits."""
    level = min(254, max(0, int(255 * 1.055 * max(0.0, luminance) ** (1 / 2.4) - 255 * 0.055)))
    candidates = (
        (level + red, level + green, level + blue) for red, green, blue in product((0, 1), repeat=3)
    )
    return min(candidates, key=lambda grey: abs(compute_luminance(grey) - luminance))
