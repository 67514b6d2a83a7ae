"""When a removal is too large to make unasked."""

from acctsched.errors import AcctschedError


def is_much(part: int, whole: int) -> bool:
    return part > max(10, whole / 5)


def is_large_removal(leaving: int, members: int) -> bool:
    return leaving > 0 and (leaving >= members or is_much(leaving, members))


def check_removal(leaving: int, members: int, fleet: str, command: str) -> None:
    """`command` is the subcommand of `acctsched accounts` that can force the removal."""
    if is_large_removal(leaving, members):
        raise AcctschedError(
            f"This would remove {leaving:,} of the {members:,} accounts of fleet {fleet!r}, so"
            f" nothing was changed. If that is right, run `acctsched accounts {command}` with"
            " --force; --dry-run lists them."
        )
