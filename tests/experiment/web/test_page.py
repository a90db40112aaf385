"""What `risklearn web` writes, and what it rejects."""

import gzip
import json
import re

import pytest

from experiment.web import runtime
from experiment.web.page import write_practice_page
from params.errors import InputError
from params.study import load_study_config
from stimuli.texts import catalog


def read_embedded_config(path):
    return json.loads(re.search(r'id="config"[^>]*>(.*?)</script>', path.read_text("utf-8"))[1])


def test_page_has_the_participants_settings_and_no_other_participant_data(study, risklearn, tmp_path):
    settings = ("--set", "language=de", "--set", "robot.slider_duration=4", "--set", "first_task=robot")
    assert not risklearn("enroll", "001", *settings, "--study", study.directory).returncode
    (study.directory / "site.toml").write_text('holds = false\nserial_port = "COM77"\n')
    result = risklearn("web", "--participant", "sub-001", "--out", "page.html", "--study", study.directory)
    assert result.returncode == 0, result.stderr
    config, html = read_embedded_config(tmp_path / "page.html"), (tmp_path / "page.html").read_text("utf-8")
    assert (config["participant"], config["site"]["language"], config["site"]["holds"]) == (
        "001",
        "de",
        False,
    )
    assert (config["protocols"][0]["task"], config["protocols"][0]["slider_duration"]) == ("robot", 4)
    readable_part = re.sub(r"[A-Za-z0-9+/=]{200,}", "", html)
    for private_text in ("patient", "XY42", "COM77", str(tmp_path), "http"):
        assert private_text not in readable_part.replace("http-equiv", "")
    assert "etwa 25 Minuten" in html  # two lessons, and about a minute of trials
    assert len(gzip.compress(html.encode(), 6)) < 9e6


def test_study_name_and_translation_stay_text(study, tmp_path):
    markup = "</script><img src=x onerror=alert(1)>"
    study.file.write_text(study.file.read_text().replace('"home"', f'"{markup}"'))
    english = catalog._ENGLISH_PATH.read_text("utf-8")
    (study.directory / "own.toml").write_text(english.replace("Practice at home", markup), "utf-8")
    write_practice_page(
        load_study_config(study.directory), path := tmp_path / "page.html", language="own.toml"
    )
    assert "<img" not in path.read_text("utf-8")
    config = read_embedded_config(path)
    assert (config["study_name"], config["site"]["language"]) == (markup, "own.toml")


def test_page_without_a_contact_has_no_address(study, tmp_path):
    write_practice_page(study, path := tmp_path / "page.html")
    assert "<address" not in path.read_text("utf-8")


def test_translation_without_web_table_is_rejected(study, tmp_path):
    english = catalog._ENGLISH_PATH.read_text("utf-8")
    (study.directory / "old.toml").write_text(re.sub(r"\[web\]\n(.+\n)+", "", english), "utf-8")
    with pytest.raises(InputError, match="lacks the `web`"):
        write_practice_page(study, tmp_path / "page.html", language="old.toml")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("notes.html", {}, "is not a practice page"),
        ("page.txt", {}, "expected the name of an HTML file"),
        ("missing/page.html", {}, "no such directory"),
        ("page.html", {"visit": 3}, "visits 1 to 2"),
        ("page.html", {"participant": "../x"}, "letters"),
        ("page.html", {"participant": "1"}, "only by case or leading zeros"),
    ],
)
def test_invalid_request_is_rejected_and_writes_nothing(study, tmp_path, name, options, message):
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(InputError, match=message):
        write_practice_page(study, tmp_path / name, **options)
    assert [path.read_text() for path in tmp_path.glob("*.*")] == ["mine"]


def test_installed_runtime_needs_no_npm_and_a_missing_one_names_it(study, tmp_path, monkeypatch):
    write_practice_page(study, tmp_path / "page.html")
    monkeypatch.setenv("PATH", "")
    write_practice_page(study, tmp_path / "page.html", visit=2)
    assert read_embedded_config(tmp_path / "page.html")["visit"] == 2
    monkeypatch.setattr(runtime, "get_runtime_directory", lambda: tmp_path / "runtime")
    assert not runtime.is_runtime_installed()
    with pytest.raises(InputError, match="npm was not found"):
        write_practice_page(study, tmp_path / "page.html")
