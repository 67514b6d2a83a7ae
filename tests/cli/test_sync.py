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
