"""The test of the participant's two buttons."""

from experiment.engine.backend import SIDE_DIRECTIONS
from experiment.instructions.runner import (
    MAX_IGNORED_PRESS_COUNT,
    PRESS_DEBOUNCE_S,
    InstructionRunner,
    print_operator_message,
    show_timed_scene,
)
from stimuli import layouts


async def run_button_test(runner: InstructionRunner, show_key_names: bool) -> None:
    """Wait for one press of each button. `show_key_names` is for a participant at a keyboard."""
    backend, format_text, confirmed_sides = runner.backend, runner.texts.format_text, list[str]()
    title = format_text("buttons.title")
    for side in SIDE_DIRECTIONS:
        name, keys = f"buttons.{side}", getattr(backend.site, f"{side}_keys")
        lines = [format_text(name)]
        if show_key_names:
            key_names = (
                format_text(f"buttons.{key}_arrow") if key in SIDE_DIRECTIONS else key.upper() for key in keys
            )
            lines.append(format_text("buttons.keys", keys="  /  ".join(key_names)))
        if backend.pointer.is_available:
            lines.append(runner.texts.format_optional_text("lesson.controls.button_test"))
        diagram = layouts.build_button_diagram(side, confirmed_sides)
        scene = layouts.build_illustrated_large_text_page(title, "\n".join(lines), diagram)
        runner.record_shown_step(name, f"the {side} button ({' or '.join(keys)})")
        for _ in range(MAX_IGNORED_PRESS_COUNT):
            action = await runner.wait_for_action(scene, SIDE_DIRECTIONS, PRESS_DEBOUNCE_S)
            if action == side:
                confirmed_sides.append(side)
                break
            if action == "continue":
                runner.record_skipped_step(name)
                break
            print_operator_message(f"  That was the {action} button. Is the button box the wrong way round?")
        else:
            runner.record_unsolved_step(name)
    diagram = layouts.build_button_diagram("", confirmed_sides)
    await show_timed_scene(backend, layouts.build_illustrated_large_text_page(title, "", diagram), 0.4)
