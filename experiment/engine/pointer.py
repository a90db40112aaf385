"""Clicks, touches and drags, resolved against the hit regions of the scene on screen."""

from typing import Literal, NamedTuple

from stimuli.shapes import SLIDER_ACTION, VIEWPORT_WIDTH, HitRegion, Scene

SLIDER_END_MARGIN = 0.05  # a press this far beyond the slider's end still grabs it, in viewport heights
CURSOR_MARGIN = 0.04  # keeps the drawn cursor visible at the viewport's edges


class PointerEvent(NamedTuple):
    """A press, motion or release of a mouse or a finger, at (x, y) in scene coordinates."""

    time: float
    phase: Literal["down", "move", "up"]
    x: float
    y: float


class RegionEvent(NamedTuple):
    """A press or release of the hit region with the name `action`."""

    time: float
    action: str
    is_down: bool


class PointerTracker:
    """The state of a pointer with an absolute position. Its device appends to `pending_events`."""

    def __init__(self) -> None:
        self.is_available = False  # whether the participant can click, tap and drag on every screen
        self.pending_events: list[PointerEvent] = []
        # A site's captured mouse or trackball has no position. On pages and questions it moves a drawn
        # cursor, which is mirrored with the scene and appears with the first motion.
        self.is_cursor_enabled = False
        self.cursor_xy: tuple[float, float] | None = None
        self.slider_fraction: float | None = None  # from the left end, while the slider is being dragged
        self._pressed_region: HitRegion | None = None

    def move_cursor_if_enabled(self, dx: float, dy: float) -> None:
        """Move the drawn cursor by (`dx`, `dy`) viewport heights, within the viewport."""
        if self.is_cursor_enabled:
            x, y = self.cursor_xy or (0.0, 0.0)
            max_x, max_y = VIEWPORT_WIDTH / 2 - CURSOR_MARGIN, 0.5 - CURSOR_MARGIN
            self.cursor_xy = min(max_x, max(-max_x, x + dx)), min(max_y, max(-max_y, y + dy))

    def click_region_under_cursor(self, scene: Scene, time: float) -> bool:
        """Queue a click if the drawn cursor is on a region of `scene`, and return whether it is."""
        if not (self.is_cursor_enabled and self.cursor_xy and find_hit_region(scene, *self.cursor_xy)):
            return False
        self.pending_events += [
            PointerEvent(time, "down", *self.cursor_xy),
            PointerEvent(time, "up", *self.cursor_xy),
        ]
        return True

    def resolve_pending_events(self, scene: Scene) -> list[RegionEvent]:
        """Return the presses and releases of the regions of `scene`, and update `slider_fraction`.

        A drag outlasts the scene in which it began. If it has ended since the previous call,
        `slider_fraction` has its last position until the next call.
        """
        if self._pressed_region is None or not self.is_available:  # a lost release must not reach a real run
            self.slider_fraction = None
        events, self.pending_events, region_events = self.pending_events, [], []
        for time, phase, x, y in events:
            if phase == "down":
                if self._pressed_region:  # its release was lost
                    region_events.append(RegionEvent(time, self._pressed_region.action, False))
                self._pressed_region = find_hit_region(scene, x, y)
            if not (region := self._pressed_region):
                continue
            if region.action == SLIDER_ACTION:
                self.slider_fraction = min(1.0, max(0.0, (x - region.x) / region.width + 0.5))
            if phase != "move":
                region_events.append(RegionEvent(time, region.action, phase == "down"))
            if phase == "up":
                self._pressed_region = None
        return region_events


def find_hit_region(scene: Scene, x: float, y: float) -> HitRegion | None:
    """Return the topmost region of `scene` that contains (`x`, `y`)."""
    for shape in reversed(scene):
        if isinstance(shape, HitRegion):
            margin = SLIDER_END_MARGIN if shape.action == SLIDER_ACTION else 0
            if abs(x - shape.x) <= shape.width / 2 + margin and abs(y - shape.y) <= shape.height / 2:
                return shape
    return None
