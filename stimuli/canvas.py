"""OpenGL rendering of scenes into the current PsychoPy window.

Every shape becomes a cached, textured triangle strip. A frame then costs four OpenGL calls per shape, whereas
a PsychoPy stimulus costs 0.3 to 4 ms of Python.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps
from pyglet import gl
from pyglet.image import ImageData

from params.site import Site
from stimuli.icons import render_icon_mask
from stimuli.shapes import BLACK, DIGITS, WHITE, Arc, Box, Color, HitRegion, Icon, Number, Scene, Shape, Text
from stimuli.text_layout import ALIGNMENT_FRACTIONS
from stimuli.text_rendering import render_fitted_text_alpha_mask

ARC_SEGMENT_RADIANS = math.radians(4)
ARC_TEXTURE_WIDTH = 2048  # texels


class AlphaTexture:
    """An alpha mask in GPU memory, which is freed with the last reference to this object."""

    def __init__(self, mask: Image.Image) -> None:
        self.width, self.height = mask.size
        self._texture = ImageData(*mask.size, "A", ImageOps.flip(mask).tobytes()).get_texture()
        self.id: int = self._texture.id
        for filter_name in (gl.GL_TEXTURE_MIN_FILTER, gl.GL_TEXTURE_MAG_FILTER):
            gl.glTexParameteri(gl.GL_TEXTURE_2D, filter_name, gl.GL_NEAREST)  # masks are never scaled
        self.max_u, self.max_v = self._texture.tex_coords[6:8]  # below 1 if pyglet padded the texture


class TriangleStrip(NamedTuple):
    """The arguments of one OpenGL draw call."""

    texture: AlphaTexture | None
    color: Color
    vertex_address: int
    vertex_count: int
    vertices: np.ndarray  # shape (vertex_count, 5): u, v, x, y, z; keeps `vertex_address` valid


def _build_strip(texture: AlphaTexture | None, color: Color, vertices: ArrayLike) -> TriangleStrip:
    array = np.ascontiguousarray(vertices, dtype=np.float32)
    return TriangleStrip(texture, color, array.ctypes.data, len(array), array)


def _build_rectangle_strip(
    texture: AlphaTexture | None, color: Color, left: float, bottom: float, width: float, height: float
) -> TriangleStrip:
    """Build a rectangle that is aligned to the pixel grid. All lengths are in pixels."""
    # Whole pixels keep edges sharp, and make a mirrored frame the exact flip of a normal one.
    # The size is rounded separately, so that a shape's area does not depend on its position.
    rounded_width, rounded_height = round(width), round(height)
    x0 = math.floor(left + (width - rounded_width) / 2 + 0.5)
    y0 = math.floor(bottom + (height - rounded_height) / 2 + 0.5)
    x1, y1 = x0 + rounded_width, y0 + rounded_height
    u, v = (texture.max_u, texture.max_v) if texture else (0, 0)
    return _build_strip(
        texture, color, [(0, 0, x0, y0, 0), (u, 0, x1, y0, 0), (0, v, x0, y1, 0), (u, v, x1, y1, 0)]
    )


def _build_antialiased_line_texture(line_width_px: int) -> AlphaTexture:
    """Build the cross-section of an arc, whose edges fade over one pixel for antialiasing."""
    positions = np.linspace(0, line_width_px + 1, ARC_TEXTURE_WIDTH)
    coverage = np.minimum(1, np.minimum(positions, positions[::-1]))
    return AlphaTexture(Image.fromarray((255 * coverage[None]).astype(np.uint8)))


class Canvas:
    """A renderer of scenes with a site's mirroring, offset and photodiode patch."""

    def __init__(self, window_size_px: tuple[int, int], site: Site, viewport_height_px: float) -> None:
        self._window_size, self._site, self.viewport_height_px = window_size_px, site, viewport_height_px
        width, height = window_size_px
        self._origin = width / 2 + site.offset[0] * height, height / 2 + site.offset[1] * height
        # The caches are bounded, so that memory does not grow with the number of values shown.
        self._get_strips = lru_cache(maxsize=1024, typed=True)(self._build_shape_strips)
        self._get_icon_texture = lru_cache(maxsize=128)(
            lambda name, size_px: AlphaTexture(render_icon_mask(name, size_px))
        )
        self._get_text_texture = lru_cache(maxsize=256)(
            lambda text, *layout: AlphaTexture(render_fitted_text_alpha_mask(text, site.font, *layout))
        )
        self._get_arc_texture = lru_cache(maxsize=16)(_build_antialiased_line_texture)
        self._dark_patch, self._lit_patch = (
            self._build_photodiode_patch_strip(BLACK),
            self._build_photodiode_patch_strip(WHITE),
        )
        self._last_frame: tuple[Scene, bool] | None = None
        self._display_list, self._is_list_compiled = gl.glGenLists(1), False

    def convert_pixels_to_scene_xy(self, x_px: float, y_px: float) -> tuple[float, float]:
        """Return the scene coordinates that are drawn at a pixel, counted from the window's bottom left."""
        (width, height), mirror, scale = self._window_size, self._site.mirror, self.viewport_height_px
        x_px = width - x_px if mirror in ("horizontal", "both") else x_px
        y_px = height - y_px if mirror in ("vertical", "both") else y_px
        return (x_px - self._origin[0]) / scale, (y_px - self._origin[1]) / scale

    def preload_scene(self, scene: Scene) -> None:
        """Cache the textures and strips of `scene`, including every digit for each `Number`."""
        self._last_frame = None  # the display list's textures may now be evicted from the cache
        for shape in scene:
            self._get_strips(shape)
            if isinstance(shape, Number):
                self._get_strips(shape._replace(text=DIGITS))

    def draw_scene(self, scene: Scene, is_photodiode_lit: bool) -> None:
        """Draw `scene` into the back buffer. A repeated frame is replayed from a display list in one call."""
        if (scene, is_photodiode_lit) != self._last_frame:
            self._last_frame, self._is_list_compiled = (scene, is_photodiode_lit), False
            self._draw_scene_without_display_list(scene, is_photodiode_lit)
            return
        if not self._is_list_compiled:
            gl.glNewList(self._display_list, gl.GL_COMPILE)
            self._draw_scene_without_display_list(scene, is_photodiode_lit)
            gl.glEndList()
            self._is_list_compiled = True
        gl.glCallList(self._display_list)

    def _draw_scene_without_display_list(self, scene: Scene, is_photodiode_lit: bool) -> None:
        """Issue the OpenGL calls of one frame, without the display list."""
        (width, height), mirror = self._window_size, self._site.mirror
        gl.glPushAttrib(gl.GL_ENABLE_BIT | gl.GL_CURRENT_BIT)
        gl.glPushClientAttrib(gl.GL_CLIENT_VERTEX_ARRAY_BIT)
        x_range = (width, 0) if mirror in ("horizontal", "both") else (0, width)
        y_range = (height, 0) if mirror in ("vertical", "both") else (0, height)
        _draw_strips_orthographically(
            (strip for shape in scene for strip in self._get_strips(shape)), *x_range, *y_range
        )
        if self._site.photodiode != "none":  # the patch is never mirrored
            _draw_strips_orthographically(
                [self._lit_patch if is_photodiode_lit else self._dark_patch], 0, width, 0, height
            )
        gl.glPopClientAttrib()
        gl.glPopAttrib()

    def _build_photodiode_patch_strip(self, color: Color) -> TriangleStrip:
        """Build the square in the corner where the photodiode is."""
        (width, height), corner = self._window_size, self._site.photodiode
        size = self._site.photodiode_size * height
        left, bottom = (width - size if "right" in corner else 0), (height - size if "top" in corner else 0)
        return _build_rectangle_strip(None, color, left, bottom, size, size)

    def _build_shape_strips(self, shape: Shape) -> list[TriangleStrip]:
        if isinstance(shape, HitRegion):
            return []
        scale = self.viewport_height_px
        x, y = self._origin[0] + shape.x * scale, self._origin[1] + shape.y * scale
        if isinstance(shape, Box):
            width, height = max(1, shape.width * scale), max(1, shape.height * scale)
            return [_build_rectangle_strip(None, shape.color, x - width / 2, y - height / 2, width, height)]
        if isinstance(shape, Arc):
            return [self._build_arc_strip(shape, x, y)]
        size_px, alignment = max(1, round(shape.size * scale)), 0.5
        if isinstance(shape, Icon):
            textures = [self._get_icon_texture(shape.name, size_px)]
        elif isinstance(shape, Text):
            textures = [
                self._get_text_texture(
                    shape.text, size_px, shape.width * scale, shape.height * scale, shape.align
                )
            ]
            alignment = ALIGNMENT_FRACTIONS[shape.align]
        else:
            textures = [self._get_text_texture(character, size_px) for character in shape.text]
        strips, left = [], x - alignment * sum(texture.width for texture in textures)
        for texture in textures:
            strips.append(
                _build_rectangle_strip(
                    texture, shape.color, left, y - texture.height / 2, texture.width, texture.height
                )
            )
            left += texture.width
        return strips

    def _build_arc_strip(self, arc: Arc, x_px: float, y_px: float) -> TriangleStrip:
        line_width_px = max(1, round(arc.width * self.viewport_height_px))
        texture = self._get_arc_texture(line_width_px)
        point_count = 2 + int(abs(arc.end - arc.start) / ARC_SEGMENT_RADIANS)
        angles = np.linspace(arc.start, arc.end, point_count)[:, None]
        radii = arc.radius * self.viewport_height_px + np.array([-0.5, 0.5]) * (line_width_px + 1)
        vertices = np.zeros((point_count, 2, 5), dtype=np.float32)  # an inner and an outer vertex per angle
        vertices[..., 0] = np.array([0.5, texture.width - 0.5]) / texture.width * texture.max_u
        vertices[..., 1] = texture.max_v / 2
        vertices[..., 2], vertices[..., 3] = x_px + radii * np.sin(angles), y_px + radii * np.cos(angles)
        return _build_strip(texture, arc.color, vertices.reshape(-1, 5))


def _draw_strips_orthographically(
    strips: Iterable[TriangleStrip], left: int, right: int, bottom: int, top: int
) -> None:
    """Draw `strips` under the orthographic projection with the given edges, in pixels."""
    gl.glMatrixMode(gl.GL_PROJECTION)
    gl.glLoadIdentity()
    gl.glOrtho(left, right, bottom, top, -1, 1)
    gl.glMatrixMode(gl.GL_MODELVIEW)
    gl.glLoadIdentity()
    gl.glEnable(gl.GL_TEXTURE_2D)
    for texture, color, vertex_address, vertex_count, _ in strips:
        gl.glBindTexture(gl.GL_TEXTURE_2D, texture.id if texture else 0)
        gl.glColor3ub(*color)
        gl.glInterleavedArrays(gl.GL_T2F_V3F, 0, vertex_address)
        gl.glDrawArrays(gl.GL_TRIANGLE_STRIP, 0, vertex_count)
