import click


@click.command()
@click.option("--seconds", type=click.IntRange(1), default=30, help="How long it runs [30].")
def demo(seconds: int) -> None:
    """Watch a sample fleet run, with nothing to prepare."""
    from acctsched.cli.demo.run import run_demo

    run_demo(seconds)
