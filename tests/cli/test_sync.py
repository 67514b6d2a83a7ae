import json

import pytest


def test_a_sync_reports_its_changes_and_a_dry_run_makes_none(cli, recorded, tmp_path):
    fleet = recorded([1, 2, 3]).fleet
    (tmp_path / "ids.json").write_text("[2, 3, 4, 5, 5]")

    planned = cli.json("accounts sync shop ids.json --dry-run")
    assert (planned["added"], planned["already_present"], planned["removed"]) == (2, 2, 1)
    assert sorted(fleet) == [1, 2, 3]

    output = cli.output("accounts sync shop ids.json")
    assert "Added 2 accounts to shop and removed 1; 2 already present." in output
    assert "shop has 4 accounts" in output
    assert sorted(fleet) == [2, 3, 4, 5]


def test_a_sync_that_would_remove_most_accounts_needs_force(cli, recorded, tmp_path):
    fleet = recorded(range(50)).fleet
    (tmp_path / "ids.txt").write_text("1\n")

    refused = cli.run("accounts sync shop ids.txt")
    assert (refused.exit_code, len(fleet)) == (1, 50)
    assert "--force" in refused.stderr

    assert cli.json("accounts sync shop ids.txt --force")["removed"] == 49


def test_without_a_file_the_fleets_own_source_is_run(cli, recorded):
    fleet = recorded([1]).fleet
    assert "source" in cli.run("accounts sync shop").stderr

    @fleet.source(every="1h")
    def shops():
        print("connecting")
        return [1, 2]

    assert cli.json("accounts sync shop")["added"] == 1
    assert sorted(fleet) == [1, 2]


def test_a_source_that_fails_is_reported_in_one_line_without_secrets(cli, recorded):
    fleet = recorded([1]).fleet

    @fleet.source(every="1h")
    def shops():
        yield 2
        raise ConnectionError("postgres://app:hunter2@db/shops is down")

    result = cli.run("accounts sync shop")

    [line] = result.stderr.splitlines()
    assert result.exit_code == 1
    assert "ConnectionError" in line
    assert "hunter2" not in line
    assert 1 in fleet


def test_a_dry_run_lists_the_accounts_that_would_go(cli, recorded, tmp_path):
    fleet = recorded(range(20)).fleet
    (tmp_path / "ids.txt").write_text("\n".join(map(str, range(2, 25))))
    fleet.source(every="1h")(lambda: range(19))

    assert "\n  0\n  1\n" in cli.output("accounts sync shop ids.txt --dry-run")
    assert cli.json("accounts sync shop ids.txt --dry-run")["would_remove"] == [0, 1]
    assert cli.json("accounts sync shop --dry-run")["would_remove"] == [19]


def test_a_dry_run_lists_a_large_removal_and_then_refuses_it(cli, recorded):
    fleet = recorded(range(150)).fleet

    result = cli.run("accounts sync shop - --dry-run", stdin="0\n")
    listing = cli.run("accounts sync shop - --dry-run --json", stdin="0\n").stdout

    assert (result.exit_code, len(fleet)) == (1, 150)
    assert "and 49 more; --json lists them all" in result.stdout
    assert "--force" in result.stderr
    assert "force=" not in result.stderr
    assert sorted(json.loads(listing)["would_remove"]) == list(range(1, 150))


@pytest.mark.parametrize(
    "sign",
    [
        {"hasMore": True},
        {"next": "https://api.example.com/shops?page=2"},
        {"pageInfo": {"hasNextPage": True}},
        {"nextPageToken": "abc"},
        {"meta": {"total": 3}},
        {"total_pages": 2},
        {"errors": [{"message": "timed out"}]},
        {"total_records": 3},
        {"total": "500"},
        {"meta": {"last_page": 2}},
        {"num_pages": 2},
        {"LastEvaluatedKey": {"id": 2}},
        {"success": False},
        {"total": {"value": 90, "relation": "eq"}},
        {"offset": "itr/rec"},
        {"metadata": {"continue": "abc"}},
    ],
)
def test_a_part_of_a_list_is_added_but_not_synced(cli, recorded, sign):
    fleet, page = recorded([1, 9]).fleet, json.dumps({"data": [1, 2], **sign})

    assert cli.run("accounts sync shop - --force", stdin=page).exit_code == 1
    assert sorted(fleet) == [1, 9]
    assert "only a part of a list" in cli.run("accounts add shop -", stdin=page).stderr
    assert sorted(fleet) == [1, 2, 9]


def test_a_list_that_says_it_is_whole_is_synced(cli, recorded):
    fleet = recorded([1, 9]).fleet
    page = {"has_more": False, "next": None, "total": 2, "pages": 1, "errors": [], "data": [1, 2]}
    page |= {
        "cursor": "abc",
        "offset": 0,
        "rate_limit": {"count": 90},
        "error": {"code": 0, "message": "ok"},
    }

    assert cli.run("accounts sync shop -", stdin=json.dumps(page)).stderr == ""
    assert sorted(fleet) == [1, 2]
