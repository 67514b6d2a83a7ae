from acctsched.cli.files.spool import checked_ids


def reader(scheduler, folder):
    """A function from a file's content to the ids that the command line reads in it."""

    def read(content, ids=int, name="ids.txt", **options):
        fleet = scheduler.fleet("shops", every="15m", ids=ids)(lambda account: None)
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with path.open("rb") as file, checked_ids(file, fleet, **options) as spool:
            return list(spool.replay(lambda done: None))

    return read
