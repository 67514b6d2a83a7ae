import gzip
import json

import pytest

from acctsched import AcctschedError
from acctsched.cli.files.text import BLOCK_BYTES

BIG = 2**64 + 1


@pytest.mark.parametrize(
    "content",
    [
        f"[1, {BIG}]",
        f'\n[\n  1.0,\n  "{BIG}"\n]\n',
        f'[{{"ID": 1, "plan": {{"id": 5}}, "tags": [7]}}, {{"id": {BIG}, "plan_id": 5}}]',
        f'{{"count": 2, "errors": [3], "links": [], "data": {{"shops": [1, {BIG}]}}}}',
        f'{{"request_id": "r", "items": [1, {BIG}]}}',
        f'{{"shopId": 1, "tags": [7]}}\r\n\r\n{{"shopId": {BIG}}}',
        f'"1"\n"{BIG}"\n',
        f'[{{"id": 1, "name": "café"}}, {{"id": {BIG}}}]'.encode("cp1252"),
        f"[1, {BIG}]".encode("utf-16"),
        pytest.param(gzip.compress(b'{"id": 1}\n{"id": %d}\n' % BIG), id="gzip"),
    ],
)
def test_json_in_any_usual_shape_gives_the_same_exact_ids(read, content):
    assert read(content, name="ids.json") == [1, BIG]


def test_json_is_recognised_without_a_name(read):
    assert read('{"id": "a"}', ids=str) == ["a"]


def test_an_array_is_read_though_its_name_says_json_lines(read):
    assert read("[\n1,\n2\n]", name="ids.jsonl") == [1, 2]


@pytest.mark.parametrize(
    "content",
    [
        '{"labels": ["new"], "id": "k-1"}',
        '{"_id": {"$oid": "k-1"}, "labels": ["new"]}',
        '{"slug": "k-1", "labels": ["new"]}',
        '{"store": {"id": "k-1", "items": ["new"]}}',
        '{"message": "Bad credentials", "scopes": ["read"]}',
    ],
)
def test_an_array_that_belongs_to_one_thing_is_not_taken_for_the_list(read, content):
    with pytest.raises(AcctschedError, match=r"could be one account.*--key"):
        read(content, ids=str, name="ids.json")


def test_an_id_that_is_an_object_is_refused_with_the_column_that_reads_it(read):
    content = '{"_id": {"$uuid": "a"}}\n{"_id": {"$uuid": "b"}}\n'

    with pytest.raises(AcctschedError, match=r"--column '_id\.\$uuid'"):
        read(content, ids=str)
    assert read(content, ids=str, column="_id.$uuid") == ["a", "b"]


@pytest.mark.parametrize("content", ['{"id": NaN}\n{"id": "a"}\n', "[1.5e17]"])
def test_a_lost_number_is_no_text_id(read, content):
    with pytest.raises(AcctschedError, match=r"a gap|lost digits"):
        read(content, ids=str)


def test_a_named_array_and_a_nested_field_are_used(read):
    content = '{"plans": [1], "links": [{"id": 2, "shop": {"id": 3}}]}'
    assert read(content, key="links", column="shop.id") == [3]


def test_an_array_on_one_long_line_is_streamed(read):
    ids = [f"{number:0200}" for number in range(6000)]
    assert read(json.dumps(ids), ids=str) == ids


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[1, 2", "bad JSON"),
        ("[1] [2]", "bad JSON"),
        ("[1, null]", "item 2: 'null' is not an id"),
        ("[1, true]", "item 2: 'true' is not an id"),
        ("[1, 1.23457e+15]", "item 2: .* may have lost digits"),
        ('[{"shop_id": 1, "plan_id": 2}]', "item 1: .*'shop_id' or 'plan_id'"),
        ('[{"store": 1, "plan_id": 2}]', "item 1: 'plan_id' may be the id of something else"),
        ('[{"id": 1}, {"plan_id": 2}]', "item 2: no column is named 'id'"),
        ('{"old": [1], "new": [2]}', "'old' or 'new'. Choose one with --key"),
        ('{"id": 1, "tags": [2]}', "could be one account"),
        ('{"error": "Unauthorized"}', "no array"),
        ('{"request_id": 7, "error_code": "EXPIRED"}', "may be an error"),
        ("{}", "no array"),
        ('{"id": 1}\n\n{"id": ', "line 3: bad JSON"),
        pytest.param('["' + "a" * 1_200_000 + '"]', "over 1 MB", id="long value"),
        pytest.param('{"id": 1}\n"' + "a" * 1_200_000, "line 2: it is over 1 MB", id="long line"),
        pytest.param(f"[{'9' * 5000}]", "digits", id="long number"),
        pytest.param("[" * 5000, "bad JSON", id="deep"),
        pytest.param('{"a":' * 200_000, "bad JSON", id="very deep"),
    ],
)
def test_bad_or_ambiguous_json_is_refused_with_its_cause(read, content, message):
    with pytest.raises(AcctschedError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["ids.json", "ids.jsonl"])
@pytest.mark.parametrize("half", [r"\ud800", r"\uDC00", r"\ud83d\u0041", r"\\\ud800x"])
def test_half_a_surrogate_pair_is_refused_in_an_id_and_passed_over_elsewhere(read, name, half):
    item = f'{{"id": "a{half}", "code": "b"}}'
    content = f"[{item}]" if name == "ids.json" else item

    with pytest.raises(AcctschedError, match=r" 1: .*not valid Unicode"):
        read(content, ids=str, name=name)
    assert read(content, ids=str, name=name, column="code") == ["b"]


def test_escapes_are_read_wherever_a_block_ends(read):
    for shift in range(26):
        start = "[" + " " * (BLOCK_BYTES - 2 - shift)
        assert read(start + r'"\ud83d\ude00\\ud800\u00e9"]', ids=str) == ["😀\\ud800é"]
        with pytest.raises(AcctschedError, match="not valid Unicode"):
            read(start + r'"\ud800"]', ids=str)


def test_a_json_string_keeps_its_spaces_only_as_a_text_id(read):
    assert read(json.dumps([" a", "b\n"]), ids=str) == [" a", "b\n"]
    assert read('[" 1 "]') == [1]


@pytest.mark.parametrize("content", ['{"id": 1, "shops": [7]}\n' * 2, '[{"id": 1}]', "id\n1\n"])
@pytest.mark.parametrize("option", ["key", "sheet"])
def test_an_option_that_the_format_lacks_is_refused(read, content, option):
    with pytest.raises(AcctschedError, match=f"--{option} names"):
        read(content, **{option: "shops"})
