"""Signs that one environment has run or counted the other's work."""

from chaos import plan


def calls_in_the_wrong_place(history):
    for note in history.notes["start"]:
        if (place := note.get("environment", plan.MAIN)) != history.owner:
            subject = note["group"], note["id"]
            yield f"{subject} of {history.owner} ran in a process of {place} at {note['at']}"


def miscounts(history):
    [status] = history.notes["status"]
    says = f"the status of {history.owner} counts"
    members = [subject for subject in history.accounts() if history.is_member(subject)]
    for name, counted in status["accounts"].items():
        if counted != (own := sum(fleet == name for fleet, _ in members)):
            yield f"{says} {counted} accounts in {name!r}, where it has {own}"
    if foreign := sum(owner != history.owner for owner in status["job_owners"]):
        yield f"{says} {foreign} jobs of the other environment"
    if status["jobs"] > (stored := len(history.notes["series"]) + len(history.notes["planned"])):
        yield f"{says} {status['jobs']} jobs, where it has stored {stored}"
    for name in status["workers"]:
        if not name.startswith(f"{history.owner}@"):
            yield f"{says} the worker {name}"
