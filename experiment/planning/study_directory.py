"""The files beside `study.toml`: bookkeeping files, translations, protocol files and fonts."""

import os
from contextlib import suppress
from pathlib import Path

from params.errors import InputError
from params.files import read_toml_with_lowercase_keys
from params.site import SITE_FILE, load_site
from params.study import NAME_FILE, STUDY_FILE, StudyConfig
from params.utils.atomic import write_atomic

COPIES_FILE = ".copies"  # the backups, USB drives and result directories that hold participants' data
PRACTICE_FILE = "practice-only.txt"  # marks a practice computer's copy of the study
# These also match the conflict copies of sync services, such as "participants (conflicted copy).tsv".
IGNORE_PATTERNS = (
    *("/data", "/results", "/start-session.*", "/.backup-drives", f"/{COPIES_FILE}", f"/{NAME_FILE}"),
    *("/participants.*", "/*participants*.[ct]sv*", "/*participants*.xls*"),
    *("/visits.*", "/*visits*.[ct]sv*", "/*visits*.xls*"),
    "practice-sub-*",  # the results files and personal pages of practice at home
)
SUPPORT_SUFFIXES = (".toml", ".ttf", ".otf", ".ttc")  # translations, protocols and fonts


def ensure_name_file_and_gitignore(study: StudyConfig) -> None:
    """Write the study's name file, to detect a renaming, and a `.gitignore` for participants' data."""
    with suppress(OSError):  # a read-only study can still be backed up
        if not (name_file := study.directory / NAME_FILE).exists():
            write_atomic(name_file, study.settings.name.encode())
        _append_missing_gitignore_patterns(study.directory / ".gitignore")


def _append_missing_gitignore_patterns(file: Path) -> None:
    """Append the `IGNORE_PATTERNS` that `file` lacks."""
    content = file.read_bytes() if file.exists() else b""
    if missing_patterns := [
        pattern for pattern in IGNORE_PATTERNS if pattern.encode() not in content.splitlines()
    ]:
        lines = ["# Participants' data never enters git.", *missing_patterns]
        with file.open("a", encoding="utf-8", newline="\n") as stream:
            print(*(["", *lines] if content else lines), sep="\n", file=stream)


def is_practice_computer_copy(study: StudyConfig) -> bool:
    """Return whether `study` is a practice computer's copy, which has no other participants' data."""
    return (study.directory / PRACTICE_FILE).exists()


def register_data_copy_directory(study: StudyConfig, directory: Path) -> None:
    """Record that `directory` contains data of `study`, so that a withdrawal also erases it there."""
    if (directory := directory.resolve()) not in list_registered_copy_directories(study):
        with suppress(OSError), (study.directory / COPIES_FILE).open("ab") as file:
            file.write(os.fsencode(directory) + b"\n")


def list_registered_copy_directories(study: StudyConfig) -> list[Path]:
    """List the directories that `register_data_copy_directory` has recorded."""
    file = study.directory / COPIES_FILE
    lines = file.read_bytes().splitlines() if file.exists() else []
    return [Path(os.fsdecode(line)) for line in lines if line]


def list_extra_toml_and_font_files(directory: Path) -> list[str]:
    """List a study directory's translations, protocol files and fonts, with forward slashes."""
    names = {
        file.name
        for file in directory.glob("*")
        if file.suffix.lower() in SUPPORT_SUFFIXES and not file.name.startswith(".") and file.is_file()
    }
    for file in list_site_language_and_font_files(directory):
        if file.resolve().is_relative_to(directory.resolve()):
            names.add(file.resolve().relative_to(directory.resolve()).as_posix())
    return sorted(names - {STUDY_FILE, SITE_FILE.name})


def list_site_language_and_font_files(directory: Path) -> list[Path]:
    """List the translation and the font that a study's site profile names, if they exist."""
    with suppress(InputError):  # there may be no site profile
        site = read_toml_with_lowercase_keys(directory / SITE_FILE)
        files = (directory / str(site[key]) for key in ("language", "font") if site.get(key))
        return [file for file in files if file.is_file()]
    return []


def list_site_recorder_files(directory: Path) -> list[str]:
    """List the source files in a study directory that its site profile names as recorders."""
    with suppress(InputError):  # there may be no valid site profile
        files = {Path(path.rpartition(":")[0]) for path in load_site(directory / SITE_FILE).recorders}
        root = directory.resolve()
        return sorted(
            file.relative_to(root).as_posix()
            for file in map(Path.resolve, files)
            if file.suffix == ".py" and file.is_file() and file.is_relative_to(root)
        )
    return []
