"""What `accounts add` and `remove` take, say and refuse."""

import json

import pytest


def lines(ids):
    return "".join(f"{each}\n" for each in ids)


@pytest.mark.parametrize("command", ["add", "remove", "sync"])
def test_the_column_and_the_first_ids_are_reported(cli, recorded, tmp_path, command):
    recorded([1, 99])
    (tmp_path / "a.csv").write_text("Shops\nname,id\n" + lines(f"x,{n}" for n in range(1, 8)))

    output = cli.output(f"accounts {command} shop a.csv --dry-run")
    found = cli.json(f"accounts {command} shop a.csv")["input"]

    assert "Read 7 ids from a.csv, column 'id', below line 2: 1, 2, 3, 4, 5, ..." in output
    assert (found["column"], found["first_ids"]) == ("id", [1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("content", "report"),
    [
        ("host\na\x1b\n", "as a list: 'host', 'a\\x1b'"),
        ('{"data": [{"id": "a"}]}', "array 'data', column 'id': 'a'"),
        (" host \n------\n a\n(1 row)\n", "column 'host': 'a'"),
    ],
)
def test_the_report_says_how_each_format_was_read(cli, recorded, content, report):
    recorded(id_type=str)

    assert report in cli.run("accounts add shop -", stdin=content).stdout


def test_integer_ids_can_be_arguments(cli, recorded):
    fleet = recorded([1]).fleet

    assert cli.json("accounts add shop 2 -3 4")["added"] == 3
    assert cli.json("accounts remove shop -3")["removed"] == 1
    assert sorted(fleet) == [1, 2, 4]


def test_text_ids_can_be_arguments_if_they_are_said_to_be(cli, recorded, tmp_path):
    fleet = recorded(["x"], id_type=str).fleet
    (tmp_path / "a.example").write_text("y\n")

    assert cli.json("accounts add shop --ids a.example -Nh3x 007")["added"] == 3
    assert cli.json("accounts remove shop --ids 007")["removed"] == 1
    assert sorted(fleet) == ["-Nh3x", "a.example", "x"]


@pytest.mark.parametrize("words", ["shosp.csv", "shosp", "2026", "my shops.csv"])
def test_a_mistyped_file_name_is_never_a_text_id(cli, recorded, words):
    fleet = recorded(id_type=str).fleet

    result = cli.run(f"accounts add shop {words}")

    assert (result.exit_code, list(fleet)) == (2, [])
    assert "--ids" in result.stderr


def test_a_file_whose_name_is_a_number_is_still_read(cli, recorded, tmp_path):
    fleet = recorded().fleet
    (tmp_path / "2026").write_text("7\n")

    cli.output("accounts add shop 2026")

    assert list(fleet) == [7]


@pytest.mark.parametrize(
    ("members", "listed", "refused"),
    [
        (100, range(20), False),
        (100, range(21), True),
        (3, range(3), True),
        (20, range(15, 99), False),
    ],
)
def test_a_large_removal_is_refused_until_forced(cli, recorded, members, listed, refused):
    fleet = recorded(range(members)).fleet

    assert cli.run("accounts remove shop - --dry-run", stdin=lines(listed)).exit_code == refused
    result = cli.run("accounts remove shop -", stdin=lines(listed))

    assert (result.exit_code, len(fleet) == members) == (refused, refused)
    assert (f"remove {len(listed)} of the {members}" in result.stderr) == refused
    cli.run("accounts remove shop - --force", stdin=lines(listed))
    assert set(fleet) == set(range(members)) - set(listed)


def test_a_move_that_would_drop_many_histories_needs_force(cli, recorded):
    shop, gold = recorded(range(40)).fleet, recorded(range(20), name="gold").fleet

    refused = cli.run("accounts move shop - --to gold", stdin=lines(range(30)))
    assert (refused.exit_code, len(shop)) == (1, 40)
    assert "20 of these" in refused.stderr
    assert "2 of them were in gold already" in cli.output("accounts move shop 0 1 30 --to gold")
    cli.run("accounts move shop - --to gold --force", stdin=lines(range(30)))
    assert (len(shop), len(gold)) == (9, 31)


def test_a_dry_run_lists_the_accounts_that_would_be_removed(cli, recorded):
    fleet = recorded(["a", "b\x1b", "c"], id_type=str).fleet

    output = cli.run("accounts remove shop - --dry-run", stdin="b\x1b\nz\n").stdout
    facts = cli.run("accounts remove shop - --dry-run --json", stdin="b\x1b\nz\n").stdout

    assert "\n  b\\x1b\nshop has" in output
    assert (json.loads(facts)["would_remove"], len(fleet)) == (["b\x1b"], 3)


def test_ids_in_two_unicode_forms_draw_one_warning(cli, recorded):
    recorded(["na\xefve", "x"], id_type=str)

    result = cli.run("accounts remove shop -", stdin="nai\u0308ve\ny\n")

    assert result.stderr.count("differ in Unicode form") == 1
