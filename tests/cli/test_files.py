import pytest

from acctsched import AcctschedError
from acctsched.cli.files.spool import checked_ids


@pytest.fixture
def read(scheduler, tmp_path):
    def read(content, ids=int, name="ids.txt", column=None, plain=False, encoding="utf-8-sig"):
        fleet = scheduler.fleet("shops", every="15m", ids=ids)(lambda account: None)
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with (
            path.open("rb") as file,
            checked_ids(file, fleet, column=column, plain=plain, encoding=encoding) as spool,
        ):
            return list(spool.replay(lambda done: None))

    return read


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
    assert read("id\ncafé\n".encode("utf-16"), ids=str, encoding="utf-16") == ["café"]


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
        ("1\n2\n".encode("utf-16"), {}, "--encoding utf-16"),
        pytest.param("1\n" + "2," * 600_000, {}, "line 2: it is over 1 MB", id="long line"),
    ],
)
def test_a_bad_or_ambiguous_file_is_refused_with_its_cause(read, content, options, message):
    with pytest.raises(AcctschedError, match=message):
        read(content, **options)
