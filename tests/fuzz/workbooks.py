"""The fuzz target for Excel workbooks. An input is one part of a workbook: a mutated ZIP file is only corrupt."""

import io
from datetime import datetime, time, timedelta
from functools import cache
from zipfile import ZipFile

from openpyxl import Workbook

from tests.fuzz.files import check_import
from tests.fuzz.target import FuzzTarget

_WORDS = [
    *("<row>", "</row>", '<row r="1048576">', '<c r="XFD1048576">', "</c>", "<v>", "</v>", "<f>A1</f>", "<is><t>"),
    *('t="s"', 't="b"', 't="e"', 't="d"', 't="str"', 't="inlineStr"', 's="1"', 'date1904="1"', 'state="hidden"'),
    *('<mergeCell ref="A1:A1048576"/>', "A0", "XFD", "4294967296", "-1", "1e999", "NaN", "#N/A", "_xD800_", "&#0;"),
]


@cache
def _read_parts():
    """Return the content of each part of a valid workbook, with the sheets first."""
    workbook = Workbook()
    sheet = workbook.active
    sheet.append(["Date", "Time", "Provider", "Error", "Fix", "Duration", "Resolved"])
    sheet.append([datetime(2027, 1, 25), time(14, 5), "glm", "429 code 1308", "Switch", timedelta(hours=30), True])
    sheet.append([46000.5, None, None, "额度不足", "=E2", 1.5, False])
    sheet.merge_cells("C2:C3")
    workbook.create_sheet("Owners").append(["Name", "Role"])
    workbook.save(stream := io.BytesIO())
    with ZipFile(stream) as archive:
        names = sorted(archive.namelist(), key=lambda name: "worksheets" not in name)
        return {name: archive.read(name) for name in names if not name.startswith(("docProps", "xl/theme"))}


def _build_workbook(parts):
    with ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return stream.getvalue()


def _check_workbook(data):
    """Import `data` if it is a ZIP file. Otherwise, its first byte selects the part that the remainder replaces."""
    parts = _read_parts()
    if data and not data.startswith(b"PK"):
        data = _build_workbook(parts | {list(parts)[data[0] % len(parts)]: data[1:]})
    check_import(data)


def _list_seeds():
    parts = _read_parts()
    return [*(bytes([index]) + content for index, content in enumerate(parts.values())), _build_workbook(parts)]


TARGETS = {"xlsx": FuzzTarget(_check_workbook, _list_seeds, _WORDS, 12_000)}
