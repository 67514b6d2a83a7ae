import gzip
import json

import pytest

from acctsched import AcctschedError
from tests.cli.reading import reader

BIG = 2**64 + 1


@pytest.fixture
def read(scheduler, tmp_path):
    return reader(scheduler, tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        f"[1, {BIG}]",
        f'\n[\n  1.0,\n  "{BIG}"\n]\n',
        f'[{{"ID": 1, "plan": {{"id": 5}}, "tags": [7]}}, {{"id": {BIG}, "plan_id": 5}}]',
        f'{{"count": 2, "errors": [3], "links": [], "data": {{"shops": [1, {BIG}]}}}}',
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
        ('[{"id": 1, "plan_id": 2}]', "item 1: .*'id' or 'plan_id'"),
        ('[{"id": 1}, {"plan_id": 2}]', "item 2: no column is named 'id'"),
        ('{"old": [1], "new": [2]}', "'old' or 'new'. Choose one with --key"),
        ('{"id": 1, "tags": [2]}', "could be one account"),
        ('{"error": "Unauthorized"}', "no array"),
        ('{"id": 1}\n\n{"id": ', "line 3: bad JSON"),
        pytest.param('["' + "a" * 1_200_000 + '"]', "over 1 MB", id="long value"),
        pytest.param('{"id": 1}\n"' + "a" * 1_200_000, "line 2: it is over 1 MB", id="long line"),
        pytest.param(f"[{'9' * 5000}]", "digits", id="long number"),
        pytest.param("[" * 5000, "bad JSON", id="deep"),
    ],
)
def test_bad_or_ambiguous_json_is_refused_with_its_cause(read, content, message):
    with pytest.raises(AcctschedError, match=message):
        read(content)
