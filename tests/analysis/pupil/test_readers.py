"""ASC and EDF files give their samples on the tracker's clock, or a clear error."""

import shutil
import tempfile

import eyelinkio
import numpy as np
import pytest

from analysis.pupil import edf
from analysis.pupil.asc import load_asc
from analysis.pupil.edf import load_edf
from params.errors import InputError
from tests.fixtures.eye_recordings import REAL_EDF_DIRECTORY

BLOCK = """\
START\t{0} \tLEFT\tSAMPLES\tEVENTS
PUPIL\tDIAMETER
SAMPLES\tGAZE\tLEFT\tHTARGET\tRATE\t2000.00\tTRACKING\tCR\tFILTER\t2
{0}\t  510.5\t  -20.0\t 3001.0\t... \t 4717.0\t 2908.0\t  611.2 .............
SBLINK L {0}
{0}\t   .\t   .\t    0.0\t... \t 4717.0\t 2908.0\t  611.2 .............
MSG\t{0} -3 Größe
{1}\t  511.0\t  -21.0\t 3002.0\t... \t 4717.0\t 2908.0\t  611.2 .............
END\t{1} \tSAMPLES\tEVENTS\tRES\t  35.17\t  35.14
"""
PREAMBLE = "** DATE: Fri Jan  8 11:00:00 2027\nMSG\t90 DISPLAY_COORDS = 0 0 1279 1023\n"
ASC_TEXT = PREAMBLE + BLOCK.format(100, 101) + BLOCK.format(103, 104)


def load_asc_text(directory, text, encoding="utf-8"):
    (path := directory / "eye.asc").write_bytes(text.encode(encoding))
    return load_asc(path)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (ASC_TEXT, "utf-8"),
        (ASC_TEXT.replace("\n", "\r\n"), "cp1252"),
        (ASC_TEXT.expandtabs(), "utf-8-sig"),
        (ASC_TEXT.replace(".5", ",5").replace(".0\t", ",0\t"), "utf-8"),
        (ASC_TEXT.rpartition("END")[0] + "104\t  51", "utf-8"),
    ],
    ids=["plain", "windows", "spaces", "decimal commas", "incomplete last line"],
)
def test_asc_at_2000_hz_keeps_gaps_and_missing_samples(tmp_path, text, encoding):
    recording = load_asc_text(tmp_path, text, encoding)
    block = [[510.5, -20, 3001], [np.nan] * 3, [511, -21, 3002]]
    np.testing.assert_array_equal(recording.samples_by_eye["left"].T, [*block, *[[np.nan] * 3] * 3, *block])
    assert (recording.start_ms, recording.sampling_rate, recording.pupil_measure) == (100, 2000, "diameter")
    assert [time for time, _ in recording.messages] == [90, 100, 103]
    assert recording.screen_size_px == (1280, 1024)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PREAMBLE, "has no samples"),
        (ASC_TEXT.replace("GAZE", "HREF"), "HREF, not GAZE"),
        (ASC_TEXT.replace("2000.00", "1000.00", 1), "diameter at 1000 Hz and diameter at 2000 Hz"),
        (ASC_TEXT.replace("510.5", "51#.5"), "a sample is damaged"),
        (ASC_TEXT + BLOCK.format(50, 51), "not one increasing sequence"),
        (ASC_TEXT + BLOCK.format(10**9, 10**9 + 1), "not one increasing sequence"),
    ],
    ids=["events only", "href", "two rates", "damaged", "backwards", "jump"],
)
def test_unusable_asc_raises_error_that_names_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"eye.asc: .*{message}"):
        load_asc_text(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "eyes", "duration_ms"),
    [
        ("test_raw.edf", ["left"], 115_173),
        ("test_2_raw.edf", ["left"], 124_740),
        ("test_raw_binocular.edf", ["left", "right"], 235_598),
    ],
)
def test_real_edf_has_samples_of_eyelinkio_with_gaps_between_blocks(tmp_path, name, eyes, duration_ms):
    (directory := tmp_path / "Größe").mkdir()
    recording = load_edf(shutil.copy(REAL_EDF_DIRECTORY / name, directory / name))
    with tempfile.TemporaryDirectory() as ascii_directory:  # eyelinkio rejects any other path
        reference = eyelinkio.read_edf(shutil.copy(REAL_EDF_DIRECTORY / name, ascii_directory))
    expected = reference["samples"].reshape(3, len(eyes), -1)
    assert list(recording.samples_by_eye) == eyes
    for index, samples in enumerate(recording.samples_by_eye.values()):
        np.testing.assert_array_equal(samples[:, samples[2] > 0], expected[:, index, expected[2, index] > 0])
        assert samples.shape[1] * 1000 / recording.sampling_rate == duration_ms
    assert recording.pupil_measure == "area"
    assert "TRIALID 1" in [text for _, text in recording.messages]


@pytest.mark.parametrize(
    "size", [50, 700_000], ids=["in the header, which crashes or hangs the library", "in the data"]
)
def test_truncated_edf_raises_input_error(tmp_path, size):
    (path := tmp_path / "eye.edf").write_bytes((REAL_EDF_DIRECTORY / "test_raw.edf").read_bytes()[:size])
    with pytest.raises(InputError, match=r"eye.edf: the EDF library cannot read it .* truncated"):
        load_edf(path)


def test_edf_that_hangs_the_library_raises_input_error(tmp_path, monkeypatch):
    (script := tmp_path / "hang.py").write_text("import time; time.sleep(600)")
    (path := tmp_path / "eye.edf").touch()
    monkeypatch.setattr(edf, "_DUMP_SCRIPT", script)
    monkeypatch.setattr(edf, "BASE_TIMEOUT_S", 1)
    with pytest.raises(InputError, match=r"eye.edf: .* \(no result after 1 s\)"):
        load_edf(path)
