"""The manual's examples run, its links resolve, and its generated pages are current."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from analysis.glm.regions import load_default_regions_with_overrides
from params.protocol import load_protocol
from params.site import load_site
from params.study import load_study_config
from risklearn.cli import COMMANDS, app
from risklearn.options.models import WorkerOptions
from tools.eye_recordings import write_simulated_recordings
from tools.manual_site import build_site
from tools.references import generate_references
from tools.study_driver import simulate_scanner_attempt

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted(path.relative_to(ROOT).as_posix() for path in [*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
SOURCE_DIRECTORIES = ("analysis", "benchmarks", "data", "experiment", "params", "risklearn", "stimuli")
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

SHORT_RUN_SETTINGS = {"robot": ("trials=30",), "portfolio": ("trials=14", "observe_trials=5")}
PLACEHOLDER_VALUES = {
    "LOG_trials.csv": "data/sub-007/sub-007_task-robot_mode-scanner_run-1_attempt-1_trials.csv",
    "TASK": "robot",
}
HARDWARE_COMMANDS = ("demo", "check", "run", "scanner", "session")
# Long jobs run at a small size, after their own options have been parsed.
SMALL_JOB_OPTIONS = {
    "simulate": {"participants": 2},
    "recover": {"participants": 3},
    "power": {"participants": (3,), "trials": (20,), "batches": 2},
    "design": {"candidates": 200, "orders": 1},
    "phantom": {"voxel": 16},
}
TOML_LOADERS = {
    "base.toml": load_site,
    "markers.toml": load_site,
    "ageing.toml": lambda file: load_protocol("robot", file),
    "regions.toml": load_default_regions_with_overrides,
    "study.toml": lambda file: load_study_config(file.parent),
}


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def list_examples(page):
    """Return each example's language and text. A checklist has its commands inline."""
    text = read_page(page)
    checklist_commands = re.findall(r"^- \[ \].*?`(risklearn .*?)`", text, re.MULTILINE)
    blocks = [*FENCED_BLOCK.findall(text), *(("sh", command) for command in checklist_commands)]
    return [(language, body) for language, body in blocks if language != "text"]


def iter_command_arguments(script):
    for line in script.splitlines():
        command_line = re.sub(r"^python launch\.py (?!test|bundle|tools/)", "risklearn ", line)
        arguments = shlex.split(command_line, comments=True)
        if arguments[:1] == ["risklearn"]:
            yield [PLACEHOLDER_VALUES.get(argument, argument) for argument in arguments[1:]]


def run_command(arguments):
    """Parse a command with the real parser, and run it if it needs no hardware or cluster."""
    function, bound, _ = app.parse_args(arguments, exit_on_error=False)
    bound.apply_defaults()
    command, options = arguments[0], bound.arguments
    if command == "run":
        options["changes"].load(options["task"])
    if command in HARDWARE_COMMANDS or options.get("work", WorkerOptions()).scheduler:
        return
    options.update(SMALL_JOB_OPTIONS.get(command, {}))
    if command == "simulate" and options["effect"]:
        options["participants"] = 6  # enough for a formula
    if "jobs" in options:
        options["jobs"] = 1
    if "work" in options:
        options["work"] = WorkerOptions(jobs=1)
    if command in ("simulate", "recover"):
        settings = options["changes"].settings + SHORT_RUN_SETTINGS[options["task"]]
        options["changes"] = replace(options["changes"], settings=settings)
    assert not function(*bound.args, **bound.kwargs), shlex.join(arguments)


@pytest.fixture(scope="module")
def small_study(tmp_path_factory):
    """Two participants' scans of both tasks on a virtual clock, with simulated images and eye recordings."""
    directory = tmp_path_factory.mktemp("manual")
    for participant in ("007", "008"):
        for task, settings in SHORT_RUN_SETTINGS.items():
            for _ in range(load_protocol(task).run_count):
                simulate_scanner_attempt(
                    directory / "data", task=task, settings=settings, participant=participant
                )
    run_command(["phantom", str(directory / "data"), "--out", str(directory / "derivatives/fmriprep")])
    write_simulated_recordings(directory / "data", directory / "recordings")
    shutil.copytree(DOCS / "examples", directory / "docs/examples")
    return directory


@pytest.mark.parametrize("page", [page for page in PAGES if page.startswith("docs/") and list_examples(page)])
def test_page_examples_run_in_order(page, small_study, tmp_path, monkeypatch, brief_sampling):
    monkeypatch.chdir(shutil.copytree(small_study, tmp_path / "study"))
    namespace = {}
    for language, body in list_examples(page):
        if file_name := re.match(r"# (\w+\.\w+)\n", body):
            Path(file_name[1]).write_text(body, encoding="utf-8")
        if language == "python":
            exec(compile(body, page, "exec"), namespace)
        elif language == "toml":
            TOML_LOADERS[file_name[1]](Path(file_name[1]))
        elif language == "csv":
            Path("my_trials.csv").write_text(body, encoding="utf-8")
        else:
            assert language in ("sh", "bash"), f"Name this block's language, or call it text:\n{body}"
            for arguments in iter_command_arguments(body):
                run_command(arguments)


def test_readme_commands_parse():
    scripts = (script for _, script in list_examples("README.md"))
    commands = [arguments for script in scripts for arguments in iter_command_arguments(script)]
    assert commands
    for arguments in commands:
        assert app.parse_args(arguments, exit_on_error=False)[0].__name__ == arguments[0]


def test_manual_has_an_example_of_every_command():
    scripts = (body for page in PAGES for language, body in list_examples(page) if language == "sh")
    shown_commands = {arguments[0] for script in scripts for arguments in iter_command_arguments(script)}
    assert shown_commands == {name for group in COMMANDS.values() for name in group}


def read_prose(page):
    return FENCED_BLOCK.sub("", read_page(page))


def iter_links(page):
    """Yield the file and the anchor of each relative link or image."""
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', read_prose(page)):
        file, _, anchor = link.partition("#")
        yield ((ROOT / page).parent / file).resolve() if file else (ROOT / page).resolve(), anchor


def list_anchors(page):
    """Return the anchors that GitHub derives from the headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_page_links_anchors_and_images_resolve(page):
    broken_links = [
        f"{file}#{anchor}"
        for file, anchor in iter_links(page)
        if not file.exists() or (anchor and anchor not in list_anchors(file))
    ]
    assert not broken_links


def test_contents_list_every_page():
    listed_files = {file for file, _ in iter_links("docs/README.md") if file.is_relative_to(DOCS.resolve())}
    assert listed_files == set(DOCS.resolve().rglob("*.md")) - {DOCS.resolve() / "README.md"}


def test_pages_named_in_source_exist():
    missing_pages = [
        f"{file.relative_to(ROOT)}: {page}"
        for directory in SOURCE_DIRECTORIES
        for file in (ROOT / directory).rglob("*")
        if file.suffix in (".py", ".toml", ".html") or file.name == "README.md"
        for page in re.findall(r"docs/[\w/-]+\.md", file.read_text(encoding="utf-8"))
        if not (ROOT / page).exists()
    ]
    assert not missing_pages


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/code.md", "docs/performance.md"])
def test_source_files_named_in_page_exist(page):
    paths = re.findall(r"(?<![\w/])\w+/[\w/]+\.py\b", read_page(page).replace("TASK", "robot"))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_generated_references_match_the_code():
    for path, text in generate_references().items():
        assert path.read_text("utf-8") == text, "Run `python launch.py tools/references.py`."


def test_site_builds_with_a_search_index_and_no_remote_resource(tmp_path):
    assert build_site(tmp_path) == 0
    assert "reference/settings" in (tmp_path / "searchindex.js").read_text("utf-8")
    for page in tmp_path.rglob("*.html"):
        assert not re.search(r'<(script|link|img)\b[^>]*"(https?:)?//', page.read_text("utf-8")), page
