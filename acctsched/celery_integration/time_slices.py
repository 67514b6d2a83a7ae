"""The worker's choice of the pool processes that overdue work may keep past their time slice."""

from acctsched.celery_integration import worker_files


class ExtendedSlices:
    """Every third process may extend its slice, so that most still make way for other tasks."""

    def __init__(self) -> None:
        self._chosen: set[int] = set()

    def choose_among(self, pids: list[int]) -> None:
        chosen = set(pids[2::3])
        for pid in chosen ^ self._chosen:
            worker_files.may_extend_time_slice(pid).set_to(pid in chosen)
        self._chosen = chosen
