"""When a removal is too large to make unasked."""

from acctsched.errors import AcctschedError


def is_large_removal(leaving: int, members: int) -> bool:
    return leaving > 0 and (leaving >= members or leaving > max(10, members / 5))


def check_removal(leaving: int, members: int, fleet: str, command: str) -> None:
    """`command` is the subcommand of `acctsched accounts` that can force the removal."""
    if is_large_removal(leaving, members):
        raise AcctschedError(
            f"This would remove {leaving:,} of the {members:,} accounts of fleet {fleet!r}, so"
            f" nothing was changed. If that is right, run `acctsched accounts {command}` with"
            " --force; --dry-run lists them."
        )
