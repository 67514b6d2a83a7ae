from acctsched.storage import scripts


def change_scripts(monkeypatch, example, old, new):
    """Replaces text in every script that is loaded from now on. `example` must have it."""
    source = scripts.source
    assert old in source(example)
    monkeypatch.setattr(scripts, "source", lambda name: source(name).replace(old, new))
