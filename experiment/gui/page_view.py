"""Laying out an `OperatorPage` as Qt widgets."""

import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import override

from PyQt6.QtCore import QRect, QRegularExpression, QStorageInfo, Qt, QUrl
from PyQt6.QtGui import QFontDatabase, QPainter, QPaintEvent, QPixmap
from PyQt6.QtWidgets import (
    QBoxLayout,
    QDialogButtonBox,
    QFileDialog,
    QGridLayout,
    QHBoxLayout,
    QHeaderView,
    QLineEdit,
    QPushButton,
    QScrollArea,
    QSplitter,
    QVBoxLayout,
    QWidget,
)

from experiment.gui.live_panel import LivePanel
from experiment.gui.page import Button, EntryField, Line, OperatorPage, PageAction
from experiment.gui.theme import (
    SEVERITY_SYMBOLS,
    create_label,
    create_push_button,
    set_layout_margins_and_spacing,
)
from experiment.log.format import MAX_REASON_LENGTH

SIDEBAR_WIDTH_PX = 290
MAX_KEYPAD_DIGITS = 6
MAX_ROW_CHARACTERS = 36


class PageView(QWidget):
    """The widgets of one page. A click passes the button's action to `on_click`."""

    def __init__(self, page: OperatorPage, study_name: str, on_click: Callable[[PageAction], None]) -> None:
        super().__init__()
        self._on_click = on_click
        self.live_panel = LivePanel() if page.is_live else None
        self.text_field: QLineEdit | None = None
        grid = set_layout_margins_and_spacing(QGridLayout(self), spacing=0)
        grid.addWidget(_create_top_bar(page.participant_label, study_name), 0, 0, 1, 2)
        if page.steps:
            grid.addWidget(self._create_sidebar(page), 1, 0)
        grid.addLayout(self._create_main_layout(page), 1, 1)
        grid.setRowStretch(1, 1)
        grid.setColumnStretch(1, 1)

    def _create_sidebar(self, page: OperatorPage) -> QWidget:
        sidebar = QWidget(objectName="sidebar")  # type: ignore[call-arg]
        sidebar.setFixedWidth(SIDEBAR_WIDTH_PX)
        column = set_layout_margins_and_spacing(QVBoxLayout(sidebar), margins=(0, 0, 0, 8))
        column.addWidget(self._create_scrollable_button_list(page.steps, 32, "row"), 1)
        for tool in page.tools:
            row = set_layout_margins_and_spacing(QHBoxLayout(), margins=(12, 0, 12, 0))
            row.addWidget(self._create_button(tool, "tool"))
            column.addLayout(row)
        return sidebar

    def _create_main_layout(self, page: OperatorPage) -> QVBoxLayout:
        column, button_row = (
            set_layout_margins_and_spacing(QVBoxLayout(), (24, 16, 24, 16), spacing=10),
            QHBoxLayout(),
        )
        column.addWidget(create_label(page.title, "title", page.severity))
        if page.large_text:
            column.addWidget(create_label(page.large_text, "amount" if page.receipt else "large"))
        if self.live_panel:
            column.addWidget(self.live_panel, 1)
        elif page.choices:
            column.addWidget(self._create_lines_and_receipt_widget(page.lines, fills_height=False))
            column.addWidget(self._create_scrollable_button_list(page.choices, 44, "card"), 1)
        elif page.entry:
            column.addWidget(self._create_lines_and_receipt_widget(page.lines, fills_height=False))
            button_row.addWidget(self._add_entry_and_create_submit_button(column, page.entry))
        else:
            column.addLayout(self._create_text_records_and_plot_layout(page), 1)
        highlights_first = page.has_main_button and not (page.entry or page.choices or page.is_live)
        for index, button in enumerate(page.buttons):
            button_row.addWidget(
                self._create_button(button, "main" if highlights_first and index == 0 else "")
            )
        button_row.addStretch()
        column.addLayout(button_row)
        return column

    def _create_text_records_and_plot_layout(self, page: OperatorPage) -> QHBoxLayout:
        """Lay out the page's text, with its records below and its plot on the right."""
        row, text_column = QHBoxLayout(), set_layout_margins_and_spacing(QVBoxLayout(), spacing=6)
        text_column.addWidget(
            _wrap_in_scroll_area(self._create_lines_and_receipt_widget(page.lines, page.receipt)), 1
        )
        for record in page.records:
            text_column.addWidget(self._create_label_and_detail_button(record, 36, "card"))
        row.addLayout(text_column, 1)
        if page.plot_png:
            row.addWidget(ScaledImageWidget(page.plot_png), 1)
        return row

    def _create_lines_and_receipt_widget(
        self, lines: Sequence[Line], receipt: str = "", fills_height: bool = True
    ) -> QWidget:
        """Lay out each line with its severity symbol and, below it, its buttons."""
        grid = set_layout_margins_and_spacing(QGridLayout(block := QWidget()), margins=(0, 0, 8, 0))
        grid.setVerticalSpacing(8)
        for text, severity, buttons in lines:
            row = grid.rowCount()
            if severity == "plain":
                grid.addWidget(create_label(text), row, 0, 1, 2)
            else:
                grid.addWidget(
                    create_label(SEVERITY_SYMBOLS[severity], severity=severity, wraps=False),
                    row,
                    0,
                    Qt.AlignmentFlag.AlignTop,
                )
                grid.addWidget(
                    create_label(text, severity="plain" if severity == "pass" else severity), row, 1
                )
            if buttons:
                first_column = 0 if severity == "plain" else 1
                grid.addLayout(self._create_inline_button_layout(buttons), row + 1, first_column, 1, -1)
        if receipt:
            grid.addWidget(receipt_label := create_label(receipt, "receipt"), grid.rowCount(), 0, 1, 2)
            receipt_label.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        grid.setColumnStretch(1, 1)
        grid.setRowStretch(grid.rowCount(), 1 if fills_height else 0)
        return block

    def _create_inline_button_layout(self, buttons: Sequence[Button]) -> QBoxLayout:
        """Put short buttons side by side, and long ones below each other so that they fit beside a plot."""
        fits_one_row = sum(len(button.label) for button in buttons) <= MAX_ROW_CHARACTERS
        layout = set_layout_margins_and_spacing(QHBoxLayout() if fits_one_row else QVBoxLayout(), spacing=6)
        for button in buttons:
            layout.addWidget(self._create_button(button, "fix"), alignment=Qt.AlignmentFlag.AlignLeft)
        if fits_one_row:
            layout.addStretch()
        return layout

    def _add_entry_and_create_submit_button(self, layout: QVBoxLayout, entry: EntryField) -> QPushButton:
        """Add the input widget for `entry` to `layout`, and return its submit button."""
        read_input: Callable[[], str]
        if entry.kind == "number":
            read_input = _add_keypad_and_get_reader(layout)
        elif entry.kind in ("directory", "file"):
            read_input = self._add_path_chooser_and_get_reader(layout, selects_file=entry.kind == "file")
        else:
            field = self.text_field = QLineEdit(entry.value, objectName="entry")  # type: ignore[call-overload]
            field.setMaxLength(MAX_REASON_LENGTH)
            layout.addWidget(field)
            layout.addStretch(1)
            read_input = field.text
        return create_push_button(
            entry.submit_label,
            lambda: self._on_click(partial(entry.submit, read_input())),
            "main" if entry.is_primary else "",
        )

    def _add_path_chooser_and_get_reader(self, layout: QVBoxLayout, selects_file: bool) -> Callable[[], str]:
        """Embed a file or directory dialog in `layout`, and return a function that reads its selection."""
        dialog = EmbeddedFileDialog(self, directory=str(Path.home()))
        dialog.setOptions(
            QFileDialog.Option.DontUseNativeDialog  # a native dialog's keys would bypass `KeyEventFilter`
            | QFileDialog.Option.ReadOnly
        )
        dialog.setFileMode(
            QFileDialog.FileMode.ExistingFile if selects_file else QFileDialog.FileMode.Directory
        )
        dialog.setOption(QFileDialog.Option.ShowDirsOnly, not selects_file)
        dialog.setWindowFlags(Qt.WindowType.Widget)
        dialog.setSizeGripEnabled(False)
        dialog.setSidebarUrls(
            [QUrl.fromLocalFile(path) for path in (str(Path.home()), *_list_non_system_drive_roots())]
        )
        dialog.findChildren(QDialogButtonBox)[0].hide()
        self.text_field = dialog.findChildren(QLineEdit)[0]
        self.text_field.setCompleter(None)
        for file_type_widget in dialog.findChildren(QWidget, QRegularExpression("^fileType")):
            file_type_widget.hide()
        dialog.findChildren(QSplitter)[0].setSizes([240, 900])
        header = dialog.findChildren(QHeaderView)[0]  # by default, the middle of a long name is elided
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        header.setStretchLastSection(False)
        layout.addWidget(dialog, 1)
        return lambda: next(iter(dialog.selectedFiles()), "")

    def _create_button(self, button: Button, style_name: str) -> QPushButton:
        return create_push_button(button.label, partial(self._on_click, button.action), style_name)

    def _create_label_and_detail_button(self, button: Button, height_px: int, style_name: str) -> QPushButton:
        """Create a full-width button with the label on the left and the detail on the right."""
        row = self._create_button(button, style_name)
        row.setText("")
        row.setFixedHeight(height_px)
        row.setProperty("current", button.is_current)
        cells = set_layout_margins_and_spacing(QHBoxLayout(row), margins=(14, 0, 12, 0))
        cells.addWidget(create_label(button.label, wraps=False), 1)
        detail = f"{SEVERITY_SYMBOLS[button.severity]} {textwrap.shorten(button.detail, 36, placeholder='…')}"
        cells.addWidget(create_label(detail.strip(), severity=button.severity, wraps=False))
        return row

    def _create_scrollable_button_list(
        self, buttons: Sequence[Button], row_height_px: int, style_name: str
    ) -> QScrollArea:
        column = set_layout_margins_and_spacing(
            QVBoxLayout(container := QWidget()), spacing=6 if style_name == "card" else 0
        )
        for button in buttons:
            column.addWidget(self._create_label_and_detail_button(button, row_height_px, style_name))
        column.addStretch()
        return _wrap_in_scroll_area(container)


class EmbeddedFileDialog(QFileDialog):
    """A file dialog that is part of a page, and so stays visible when a file is double-clicked."""

    @override
    def done(self, result: int) -> None:
        pass


class ScaledImageWidget(QWidget):
    """A PNG image, scaled to fit the widget with its aspect ratio kept."""

    def __init__(self, png: bytes) -> None:
        super().__init__()
        self._pixmap = QPixmap()
        self._pixmap.loadFromData(png)

    @override
    def paintEvent(self, event: QPaintEvent | None) -> None:
        size = self._pixmap.size().scaled(self.size(), Qt.AspectRatioMode.KeepAspectRatio)
        device_pixmap = self._pixmap.scaled(
            size * self.devicePixelRatio(), transformMode=Qt.TransformationMode.SmoothTransformation
        )
        with QPainter(self) as painter:
            painter.drawPixmap(QRect(0, 0, size.width(), size.height()), device_pixmap)


def _create_top_bar(participant_label: str, study_name: str) -> QWidget:
    bar = QWidget(objectName="top")  # type: ignore[call-arg]
    row = set_layout_margins_and_spacing(QHBoxLayout(bar), margins=(16, 8, 16, 8))
    row.addWidget(create_label(participant_label or " ", "participant", wraps=False), 1)
    row.addWidget(create_label(study_name, wraps=False))
    return bar


def _wrap_in_scroll_area(widget: QWidget) -> QScrollArea:
    area = QScrollArea(widgetResizable=True, focusPolicy=Qt.FocusPolicy.NoFocus)  # type: ignore[call-arg]
    area.setWidget(widget)
    return area


def _add_keypad_and_get_reader(layout: QVBoxLayout) -> Callable[[], str]:
    """Add a numeric keypad to `layout`, and return a function that reads the entered digits."""
    display, grid = create_label("", "entry"), QGridLayout()

    def append_digit(digit: str) -> None:
        display.setText((display.text() + digit)[:MAX_KEYPAD_DIGITS])

    grid.addWidget(display, 0, 0, 1, 3)
    for index, digit in enumerate("1234567890"):
        grid.addWidget(
            create_push_button(digit, partial(append_digit, digit), "key"), 1 + index // 3, index % 3
        )
    grid.addWidget(create_push_button("Clear", display.clear, "key"), 4, 1, 1, 2)
    grid.addWidget(
        create_label("Use the mouse. The keyboard's digits may be the scanner's.", "caption"), 5, 0, 1, 4
    )
    grid.setColumnStretch(3, 1)
    layout.addLayout(grid)
    layout.addStretch(1)
    return display.text


def _list_non_system_drive_roots() -> list[str]:
    """List the root directory of each mounted volume except the system's."""
    return [
        volume.rootPath()
        for volume in QStorageInfo.mountedVolumes()
        if volume.isReady() and not volume.isRoot() and Path(volume.rootPath()).is_dir()
    ]
