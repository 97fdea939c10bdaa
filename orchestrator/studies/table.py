"""A study as text for people."""

from rich.padding import Padding
from rich.text import Text

from orchestrator.studies import Study
from orchestrator.studies.verdicts import CONTRADICTED, REPRODUCED
from orchestrator.sweeps.table import first_error
from orchestrator.tables import command, print_facts, shortest, stdout

COLOURS = {REPRODUCED: "green", CONTRADICTED: "red"}
MAX_CHECKS = 6


def print_study(study: Study) -> None:
    for finding in study.findings:
        verdict = Text(f"\n{finding.verdict:<14}", f"bold {COLOURS.get(finding.verdict, 'yellow')}")
        stdout.print(Text.assemble(verdict, f"{finding.claim} ({finding.source})"), soft_wrap=True)
        checks = finding.checks
        if len(checks) > MAX_CHECKS:  # then those that decide the verdict
            checks = sorted(checks, key=lambda check: check.verdict != finding.verdict)[:MAX_CHECKS]
        lines = [f"{check.name}: {check.shown}; claimed {check.expected}" for check in checks]
        if more := len(finding.checks) - len(checks):
            lines.append(f"and {more} more in the report")
        for line in filter(None, [*lines, finding.note]):
            stdout.print(Padding(Text(line), (0, 0, 0, 14), expand=False))
    facts = {"protocol": study.findings[0].protocol} if study.findings else {}
    facts |= first_error(study.sweep) | {"report": shortest(study.report or study.folder)}
    stdout.print()
    print_facts(facts | {"compare runs": command("ui", results=study.folder.parent)})
