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
        "Account ID,name\n1,a\n2,b\n30,c\n",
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
        "plan_id,ID,Owner ID\n7,1,7\n8,2,8\n9,30,9\n",
        ",billing_customer_id,name\n0,1,a\n1,2,b\n2,30,c\n",
        "\ufeff1\n\ufeff2\n\ufeff30\n",
        'id,name\n\'1,a\n="2",b\n30,c\n',
        'id\tname\n1\t"two\nlines"\n2\t5" nails\n30\tc\n',
    ],
)
def test_lists_and_tables_as_people_save_them_give_the_same_ids(read, content):
    assert read(content) == [1, 2, 30]


def test_integers_of_any_size_and_sign_are_exact(read):
    assert read(f"0\n-7\n{2**64 + 1}\n") == [0, -7, 2**64 + 1]


@pytest.mark.parametrize(
    ("fleet", "column"),
    [("companies", "company_id"), ("gold_shops", "Shop ID"), ("boxes", "boxId")],
)
def test_a_column_that_is_named_for_the_fleet_is_known_in_any_form(recorded, cli, fleet, column):
    recorded(name=fleet)
    refusal = cli.run(f"accounts add {fleet} -", stdin=f"id,{column}\n1,2\n")
    assert "Choose one with --column" in refusal.stderr


def test_a_named_column_wins_over_one_called_id(read):
    assert read("id,Shop Number\n1,7\n", column="shop_number") == [7]


def test_a_list_of_text_keeps_ids_that_look_like_headers_or_rows(read):
    assert read("café\na,b\nshop_id\n007\n", ids=str) == ["café", "a,b", "shop_id", "007"]


@pytest.mark.parametrize(
    "content",
    [
        "id,owner_id\nk-1,x\n007,y\n",
        "uuid\nk-1\n007\n",
        "\ufeffid,size\r\nk-1,1\r\n\ufeffid,size\r\n007,2\r\n",
        "Member ID,City\nk-1,Oslo\n'007,Rome\n",
    ],
)
def test_tables_of_text_ids_as_people_save_them_give_the_same_ids(read, content):
    assert read(content, ids=str) == ["k-1", "007"]


@pytest.mark.parametrize(
    "ids",
    [["Acme Ltd", "Zoë & Co", "x"], ["12e34", "o'neil", "total-wine"], ["host", "a-1", "b-2"]],
)
def test_unusual_text_that_can_be_a_list_of_ids_is_one(read, ids):
    assert read("\n".join(ids), ids=str) == ids


@pytest.mark.parametrize("ids", [int, str])
@pytest.mark.parametrize(
    "header", ["store,owner_id", "store_no,owner_id", "owner_id,storeNumber", "a_b_id,owner_id"]
)
def test_a_column_that_may_be_a_foreign_key_is_read_only_if_it_is_named(read, header, ids):
    with pytest.raises(AcctschedError, match="--column"):
        read(f"{header}\n5,6\n", ids=ids)
    assert read(f"{header}\n5,6\n", ids=ids, column=header.split(",")[1]) == [ids(6)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<!DOCTYPE html>\n<title>Sign in</title>\n", "HTML or XML"),
        ("<Error><Code>AccessDenied</Code></Error>", "HTML or XML"),
        ("Unauthorized\n", "reads as a message"),
        ("503 Service Unavailable\n", "reads as a message"),
        ("a\nb\nFATAL: terminating connection\n", "line 3: .* reads as a message"),
        ("0    a\n1    b\n", "several columns"),
        ("     id\n0     a\n1     b\n", "several columns"),
        ("-[ RECORD 1 ]\nslug | a\n-[ RECORD 2 ]\nslug | b\n", "several columns"),
        ("SET\na\nb\n", "a header or a footer"),
        ("a\nb\nUPDATE 2\n", "a header or a footer"),
        ("slug\na\n(1 row)\n", "name any header with --column"),
        ("_id\nObjectId(507f1f77bcf86cd799439011)\n", "is wrapped"),
        ('{"errorMessages": ["Login required"], "errors": {}}', "may be an error"),
        ('{"detail": ["Not found"]}', "may be an error"),
        ('{"0": {"id": "a"}, "1": {"id": "b"}}', "holds no array"),
        ("+---+\n| k |\n+---+\n| a |\n+---+\n", "border.*mysql --batch"),
        ("+----+\n| id |\n+----+\n| a  |\n+----+\n", "border"),
        ("| id | n |\n|----|---|\n| a  | 1 |\n", "border"),
        ("code\n----\na\nb\n", "border"),
        ("┌──────┐\n│ code │\n├──────┤\n│ a    │\n└──────┘\n", "border"),
        ("token\n5f1d7a0c9b3e4d21\n77c0e6b2a1f94c08\n", "no id column in 'token'.*--column"),
        ("email\na@example.com\nb@example.com\n", "no id column in 'email'"),
        ("Shop number\nk-1\n", "no id column in 'Shop number'"),
        ("Active shops\na\nb\n", "no id column"),
        ("Export\nshop,plan\na,b\nc,d\n", "no id column in 'shop', 'plan'"),
        ("id,name\na,x\nname,id\ny,b\n", "line 3: it is another header"),
        ("name,id\na,x\nGrand total,2\n", "the last row, 'Grand total', is a total"),
        ('id\tnote\na\t"wide\nb\t12"\nc\tx\n', "line 2: .*hold other rows.*cut"),
        ('id|note\na|"wide\nb|12"\n', "line 2: .*hold other rows"),
    ],
)
def test_text_that_is_not_a_list_of_ids_is_refused_with_its_cause(read, content, message):
    with pytest.raises(AcctschedError, match=message):
        read(content, ids=str)


@pytest.mark.parametrize(
    "cell",
    [
        *["NaN", "null", "None", "<NA>", "#NUM!", "TOTAL", "Total (2)"],
        *["3E+12", "4.5e17", "12.0", "'a'", "b'a'", "UUID('a')", "a\u200b", "\x1b[32ma"],
    ],
)
def test_what_a_tool_left_in_the_place_of_a_text_id_is_read_only_as_plain(read, cell):
    for content, line in [(f"id,n\nx,1\n{cell},2\ny,3\n", 3), (f"x\n{cell}\n", 2)]:
        with pytest.raises(AcctschedError, match=f"line {line}: .*--plain"):
            read(content, ids=str)
    assert read(f"x\n{cell}\n", ids=str, plain=True) == ["x", cell]


@pytest.mark.parametrize("column", [None, "id"])
def test_rows_that_were_sorted_above_the_header_are_not_taken_for_titles(read, column):
    with pytest.raises(AcctschedError, match="above the header"):
        read("1,a\n2,b\nid,name\n", column=column)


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
        ("shop_id,plan_id\n1,2\n", {}, "'shop_id' or 'plan_id'. Choose one with --column"),
        ("plan_id,shop\n1,101\n", {}, "'plan_id' may be the id of something else"),
        ("shop,account_id\n7,1\n8,1\n", {}, "'account_id' may be the id of something else"),
        ("name,id,plan\n2,8\n", {}, "line 2: it has 2 cells and the header has 3"),
        ("id,shop_id\n1,2\n", {}, "'id' or 'shop_id'. Choose one with --column"),
        ("id,n\n1,2\nTotal,2\n", {}, "line 3: 'Total' marks .* a footer"),
        ('id\n"a\nb"\n', {"ids": str}, "line 2: .* invisible character"),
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
