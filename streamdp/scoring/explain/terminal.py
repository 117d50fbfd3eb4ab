"""The explanation as a table. Every text is a rich Text, so no name is read as markup."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from streamdp.schema.verdict import verdict
from streamdp.scoring.explain import wording
from streamdp.scoring.explain.explanation import Explanation
from streamdp.scoring.explain.wording import factor, printable

PIPE_WIDTH = 1000  # nothing is wrapped in a pipe or a file


def print_explanation(explanation: Explanation) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = PIPE_WIDTH

    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style))

    document = explanation.document
    say(wording.subject(explanation))
    say(verdict(document.quality))
    say(f"Privacy: {wording.privacy_claim(document.privacy)}")
    for warning in wording.warnings(explanation):
        say(warning, "bold red")
    if explanation.parts:
        with console.capture() as drawn:
            console.print(_table(explanation))
        console.file.writelines(f"{line.rstrip()}\n" for line in drawn.get().splitlines())
        say("Effect is the usual factor, up or down, by which a field changes a record's odds.")
    if explanation.knows_noise:
        say("Noise is the effect that noise alone could give.")
    for gap in wording.gaps(explanation):
        say(gap)


def _table(explanation: Explanation) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in "Field", "Kind", "Effect", "Noise", "Raises the odds", "Lowers the odds":
        table.add_column(title, overflow="fold")
    for part in explanation.parts:
        matters = explanation.matters(part)
        lowest, highest = "", wording.why_idle(explanation, part)
        if matters:
            lowest, highest = wording.extremes(explanation, part)
        size = factor(part.size) if part.effects else ""
        noise = factor(part.noise) if part.effects and explanation.knows_noise else "-"
        cells = part.name, part.kind, size, noise, highest, lowest
        table.add_row(*(Text(printable(cell)) for cell in cells), style="" if matters else "dim")
    return table
