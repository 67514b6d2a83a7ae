import subprocess
import sys

from tests.cli.support import json_of, output_of, refusal_of, run


def lines(ids):
    return "".join(f"{each}\n" for each in ids)


def test_accounts_are_added_removed_and_listed_with_counts(shop):
    (shop.folder / "shops.csv").write_text("name,id\na,1\nb,2\nc,3\nc,3\n")

    added = output_of(shop, "-I shop accounts add inventory shops.csv")
    removed = json_of(shop, "accounts remove inventory -", "2\n9\n")

    assert "Added 3 accounts to inventory; 1 already present." in added
    assert "3 accounts in 2 of 2 slots, 1 to 2 a slot" in added
    assert (removed["removed"], removed["not_present"]) == (1, 1)
    assert sorted(output_of(shop, "accounts list inventory").split()) == ["1", "3"]
    assert "4 accounts in 2 of 2 slots, 2 a slot" in output_of(shop, "accounts add inventory 2 4")


def test_a_dry_run_or_a_bad_last_line_changes_nothing(shop):
    good = lines(range(250_000))

    planned = output_of(shop, "-I shop accounts add inventory - --dry-run", good)
    refusal = refusal_of(shop, "-I shop accounts add inventory -", good + "oops\n")

    assert "Would add 250,000 accounts" in planned
    assert "line 250001: 'oops'" in refusal
    assert json_of(shop, "-I shop accounts list inventory") == []


def test_uneven_slots_are_pointed_out_once(shop):
    result = run(shop, "-I shop accounts add inventory -", lines(range(0, 20_000, 2)))

    assert result.returncode == 0
    assert result.stderr.count('placement="hash"') == 1


def test_ids_cannot_steer_the_terminal_and_json_has_them_exactly(shop):
    output_of(shop, "-I shop accounts add stores -", "[bold]é\x1b[2J\n")

    assert output_of(shop, "accounts list stores") == "[bold]é\\x1b[2J\n"
    assert json_of(shop, "accounts list stores") == ["[bold]é\x1b[2J"]


def test_a_reader_that_leaves_early_causes_no_complaint(shop):
    output_of(shop, "-I shop accounts add inventory -", lines(range(50_000)))

    with subprocess.Popen(
        [sys.executable, "-m", "acctsched", "accounts", "list", "inventory"],
        cwd=shop.folder,
        env=shop.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as listing:
        assert listing.stdout.readline().strip().isdigit()
        listing.stdout.close()
        assert listing.stderr.read() == b""


def test_a_fleet_is_forgotten_only_once_undeclared_and_confirmed(shop):
    output_of(shop, "-I shop accounts add inventory -", "1\n2\n")

    assert "still declares" in refusal_of(shop, "-I shop forget inventory --yes")
    assert run(shop, "forget inventory", "n\n").returncode == 1
    assert "Deleted inventory and its 2 accounts" in output_of(shop, "forget inventory --yes")
    assert "inventory" not in output_of(shop, "status")
