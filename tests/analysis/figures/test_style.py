import warnings
from pathlib import Path

import matplotlib
import pytest
from fontTools.ttLib import TTFont
from matplotlib.font_manager import fontManager

from analysis.figures import style


@pytest.fixture
def install_cjk_font(monkeypatch, tmp_path):
    """Return a function that installs a copy of a DejaVu face as a CJK family that has the character 患."""
    bundled_directory = Path(matplotlib.get_data_path(), "fonts", "ttf")
    bundled_fonts = [font for font in fontManager.ttflist if Path(font.fname).parent == bundled_directory]
    monkeypatch.setattr(fontManager, "ttflist", bundled_fonts)

    def install_font(file_name):
        with TTFont(bundled_directory / file_name) as font:
            for table in filter(lambda table: table.isUnicode(), font["cmap"].tables):
                table.cmap[ord("患")] = "X"
            for record in filter(lambda record: record.nameID in (1, 16), font["name"].names):
                record.string = "Microsoft YaHei"
            font.save(tmp_path / file_name)
        fontManager.addfont(tmp_path / file_name)

    return install_font


def test_cjk_label_uses_an_installed_font_without_warnings(install_cjk_font, monkeypatch, caplog):
    install_cjk_font("DejaVuSans.ttf")
    install_cjk_font("DejaVuSans-Bold.ttf")
    monkeypatch.setitem(style.STYLE, "font.family", style.list_font_families())
    with matplotlib.rc_context(style.STYLE), warnings.catch_warnings(record=True, action="always") as caught:
        figure, ax = style.create_figure()
        ax.set(title="患", xlabel="患")
        style.render_figure(figure)
    assert (caught, caplog.messages) == ([], [])


def test_cjk_family_without_a_bold_face_is_omitted(install_cjk_font):
    install_cjk_font("DejaVuSans.ttf")
    assert style.list_font_families() == ["DejaVu Sans"]
