import io
import sys

import openpyxl
import pytest

from acctsched import AcctschedError


def workbook(number_format="General", **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in sheet["A"]:
            cell.number_format = number_format
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_the_sheet_with_an_id_column_is_read_below_its_title(read):
    rows = [["Shops"], [], ["name", " Shop ID "], ["a", 1], [], ["b", str(2**64), "a note"]]
    assert read(workbook(notes=[["Read me"]], shops=rows)) == [1, 2**64]


def test_a_column_of_numbers_needs_no_header(read):
    assert read(workbook(shops=[[1], [2.0]])) == [1, 2]


def test_a_sheet_can_be_named(read):
    assert read(workbook(old=[["id"], [1]], new=[["id"], [2]]), sheet="New") == [2]


def test_text_ids_keep_the_zeros_that_the_sheet_shows(read):
    assert read(workbook("00000", shops=[["id"], [7]]), ids=str) == ["00007"]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"a": [["id"], [1], [1234567890123450000]]}, "sheet 'a', line 3: .* lost digits"),
        ({"a": [["id"], [1]], "b": [["id"], [2]]}, "'a', 'b'. Choose one with --sheet"),
        ({"a": [["shop", "plan_id"], [1, 2]]}, "sheet 'a', line 1: 'plan_id' may be"),
        ({"a": [["shop", "plan"], [1, 2]]}, "no id column in 'shop', 'plan'"),
    ],
)
def test_an_ambiguous_workbook_is_refused_with_its_cause(read, sheets, message):
    with pytest.raises(AcctschedError, match=message):
        read(workbook(**sheets))


def test_a_workbook_that_was_cut_short_is_refused(read):
    with pytest.raises(AcctschedError, match="not a whole xlsx workbook"):
        read(workbook(shops=[[1]])[:-100])


def test_the_missing_extra_is_named(read, monkeypatch):
    content = workbook(shops=[[1]])
    monkeypatch.setitem(sys.modules, "openpyxl", None)

    with pytest.raises(AcctschedError, match=r"acctsched\[xlsx\]"):
        read(content)
