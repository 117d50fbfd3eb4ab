import logging

import click

from streamdp.cli.display import aligned, progress_bar


@click.command(context_settings={"show_default": True})
@click.option("--epsilon", default=1.0, help="The privacy budget.")
@click.option(
    "--data",
    "name",
    default="shuttle",
    type=click.Choice(["shuttle", "phishing"]),
    help="Phishing is small, so it shows what privacy costs when records are few.",
)
def demo(epsilon: float, name: str) -> None:
    """Compare a private model with a plain one, on real data.

    The data comes with River, so nothing is downloaded.
    """
    from streamdp.lab.demo import compare, load
    from streamdp.river.classifier import DPClassifier

    logging.getLogger("streamdp.field_log").setLevel(logging.WARNING)
    model = DPClassifier(epsilon)
    data = load(name)
    click.echo(
        f"River's {name.title()} data: one pass over {len(data.train):,} records, "
        f"then a test on {len(data.test):,} others.\n"
        f"The private model has ε = {model.epsilon:g} and δ = {model.delta:g} for its whole life. "
        "It is told no field names or scales.\n"
    )
    with progress_bar("Training", len(data.train)) as advance:
        results = compare(data, model, advance)
    rows = [[result.name, f"{result.accuracy:.3f}", f"{result.auc:.3f}"] for result in results]
    click.echo(aligned([["model", "accuracy", "AUC"], *rows]))
