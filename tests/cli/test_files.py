import gzip

import pytest

from acctsched import AcctschedError


@pytest.mark.parametrize(
    "content",
    [
        "1\n2\n30",
        "\n 1 \r\n\r\n2\r\n30\r\n",
        "1\r2\r30\r",
        "\ufeffid\n1\n2\n30\n",
        "name,Account ID\na,1\nb,2\nc,30\n",
        "name;shopId\na, b;1\nb;2\nc;30\n",
        "id\tname\n1\ta\n2\n30\tc\t\n",
        'id,name\n"1","a\nb"\n,\n 2 , c\n30.0,d\n',
        "Shops, exported on Monday\n\nid,name\n1,a\n2,b\nid,name\n30,c\n",
        "id,name\n1,café\n2,b\n30,c\n".encode("cp1252"),
        "id\tname\r\n1\tcafé\r\n2\tb\r\n30\tc\r\n".encode("utf-16"),
        "\ufeff1\n2\n30\n".encode("utf-16-be"),
        "sep=;\nid;name\n1;a\n2;b\n30;c\n",
        pytest.param(gzip.compress(b"name,id\na,1\nb,2\nc,30\n"), id="gzip"),
        " number \n--------\n      1\n      2\n     30\n(3 rows)\n\n",
        " name | id \n------+----\n a|b  |  1\n c   +|  2\n d    | \n 漢字 | 30\n(3 rows)\n",
        "id|name\n1|a\n2|b\n30|c\n(3 rows)\n",
        "id\n1\n2\n30\n(3 rows)\n",
    ],
)
def test_lists_and_tables_as_people_save_them_give_the_same_ids(read, content):
    assert read(content) == [1, 2, 30]


def test_integers_of_any_size_and_sign_are_exact(read):
    assert read(f"0\n-7\n{2**64 + 1}\n") == [0, -7, 2**64 + 1]


def test_a_named_column_wins_over_one_called_id(read):
    assert read("id,Shop Number\n1,7\n", column="shop_number") == [7]


def test_a_list_of_text_keeps_ids_that_look_like_headers_or_rows(read):
    assert read("café\na,b\nshop_id\n007\n", ids=str) == ["café", "a,b", "shop_id", "007"]


def test_plain_takes_each_line_exactly(read):
    assert read("id\r\n a,b \n", ids=str, plain=True) == ["id", " a,b "]


def test_another_encoding_can_be_named(read):
    assert read("id\ncafé\n".encode("cp1252"), ids=str, encoding="cp1252") == ["café"]


def test_text_ids_that_start_with_a_bracket_are_not_taken_for_json(read):
    assert read("{3F25-04E0}\n[b]\n", ids=str) == ["{3F25-04E0}", "[b]"]


def test_a_line_end_that_straddles_two_blocks_counts_once(read):
    with pytest.raises(AcctschedError, match="line 70001: 'x'"):
        read("1\r\n" * 70_000 + "x")


def test_a_file_longer_than_a_chunk_keeps_every_id(read):
    assert read("\n".join(map(str, range(45_000)))) == list(range(45_000))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("1\n\nabc\n", {}, "line 3: 'abc' is not an integer"),
        ("1\n1_000\n", {}, "line 2: '1_000' is not an integer"),
        ("1\n007\n", {}, "line 2: '007' would lose its leading zeros"),
        ("id\n1.23457E+15\n", {}, "line 2: .* may have lost digits"),
        ("id\n1234567890123456800.0\n", {}, "line 2: .* is not an integer"),
        ('title\nid,name\n1,"a\nb"\nx,c\n', {}, "line 5: 'x'"),
        ('id,name\n1,"a\n2,b\n', {}, "line 2: bad CSV"),
        ("name,id\nAcme, 3,1\n", {}, "line 2: it has 3 cells"),
        ("id,name\na,b\nTotal\n", {"ids": str}, "line 3: 'Total' stands alone"),
        ("id,name\n,a\n", {}, "line 2: it has nothing under 'id'"),
        ("id,plan_id\n1,2\n", {}, "'id' or 'plan_id'. Choose one with --column"),
        ("shop,plan\n1,2\n", {}, "line 1: found no id column in 'shop', 'plan'"),
        ("shop,plan\n1,2\n", {"column": "store"}, "no column is named 'store'. It has 'shop'"),
        ("shop,plan\na,b\n", {"ids": str}, "--column.*--plain"),
        ("shop\na\n", {"ids": str, "name": "shops.csv"}, "--column.*--plain"),
        ("a\n" + "b" * 257, {"ids": str}, "line 2: .*256"),
        ("a\ncafé\n".encode("cp1252"), {"ids": str}, "line 2: .*--encoding"),
        ("1\n2\n".encode("utf-16-le"), {}, "--encoding utf-16-le"),
        ("Numéro\n1\n".encode("cp1252"), {"column": "Numéro"}, "--encoding cp1252"),
        ("id\n1.23457E+15\n", {"ids": str}, "line 2: .* may have lost digits"),
        ("id\na\n#N/A\n", {"ids": str}, "line 3: '#N/A' marks a gap"),
        ("domain\na\n(1 row)\n", {"ids": str}, "line 3: .* a footer"),
        (" id \n----\n  1\n", {}, "may be cut short"),
        (" id \n----\n  1\n   \n(2 rows)\n", {}, "counted 2 rows.*NULL"),
        (" id \n----\n  1\n(1 row)\n\n id \n", {}, "line 6: more follows"),
        pytest.param(gzip.compress(b"1\n2\n")[:-4], {}, "ended before", id="cut gzip"),
        pytest.param("id\n" + "1\n" * 40 + "2" * 1_100_000, {}, "txt: line 42: it", id="long row"),
        pytest.param("1\n" + "2," * 600_000, {}, "line 2: it is over 1 MB", id="long line"),
    ],
)
def test_a_bad_or_ambiguous_file_is_refused_with_its_cause(read, content, options, message):
    with pytest.raises(AcctschedError, match=message):
        read(content, **options)
