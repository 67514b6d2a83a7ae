import click


@click.command()
@click.option("--seconds", type=click.IntRange(1), default=35, help="How long it runs [35].")
def demo(seconds: int) -> None:
    """Watch a sample fleet run, with nothing to prepare.

    In a run of 30 seconds or more, its provider goes down and comes back.
    """
    from acctsched.cli.demo.run import run_demo

    run_demo(seconds)
