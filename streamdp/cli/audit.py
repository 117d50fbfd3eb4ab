import logging

import click

from streamdp.cli.display import aligned, progress_bar
from streamdp.errors import PrivacyError, SettingsError

log = logging.getLogger(__name__)


@click.command(context_settings={"show_default": True})
@click.option("--epsilon", default=1.0, help="The budget to test.")
@click.option("--delta", default=1e-8, help="0 tests pure noise only.")
@click.option("--effort", default=1.0, help="Multiplies the number of canaries, and the time.")
@click.option("--seed", type=click.IntRange(0), help="Repeatable noise, not the system's.")
def audit(epsilon: float, delta: float, effort: float, seed: int | None) -> None:
    """Try to refute the claimed guarantee by experiment.

    Sends canary records through the real learner, and guesses their labels from the published
    weights. Exits with status 3 if the guesses are better than the claim allows.
    """
    if not 0 < effort <= 100:
        raise SettingsError("--effort must be above 0 and at most 100")
    from streamdp.config import make_settings
    from streamdp.lab.audit import designs, examine

    make_settings(epsilon=epsilon, delta=delta)  # or the first experiment would hide a bad δ
    chosen = designs(delta, effort)
    with progress_bar("Auditing", sum(design.batches for design in chosen)) as advance:
        findings = [examine(design, epsilon, delta, seed, advance) for design in chosen]

    rows = [["experiment", "guesses", "right", "δ", "claimed ε", "measured ε", "at least", "claim"]]
    for finding in findings:
        rows.append(
            [
                finding.name,
                f"{finding.guesses:,}",
                f"{finding.right / finding.guesses:.1%}",
                f"{finding.claim.delta:g}",
                f"{finding.claim.epsilon:.3g}",
                f"{finding.estimate:.2f}",
                f"{finding.lower_bound:.2f}",
                "REFUTED" if finding.refuted else "stands",
            ]
        )
    click.echo(aligned(rows))
    if refuted := [finding.name for finding in findings if finding.refuted]:
        raise PrivacyError(f"the claim is refuted for: {', '.join(refuted)}")
    if weak := [finding.name for finding in findings if finding.weak]:
        log.warning(
            "too little power to be sure of catching twice the claimed ε, for: %s. "
            "Raise --effort, or take an ε between 1 and 4",
            ", ".join(weak),
        )
