"""A verification as tables, which the terminal and the HTML report both show."""

from collections.abc import Callable, Sequence
from itertools import groupby

from latentcast.scores.results import CONFIDENCE, Comparison, Score, Verification
from latentcast.times import format_duration, format_time

RIVALS = ("persistence", "climatology", "reference")
MISSING = "-"


def as_text(verification: Verification) -> str:
    lines = [f"{role.capitalize()}: {name}" for role, name in verification.sources.items()]
    lines += [summary(verification), *verification.notes]
    for title, scores in by_field(verification).items():
        rows = table(scores)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["", title]
        for region, *cells in rows:
            lines.append("  ".join([region.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
    lines += ["", *legend(verification)]
    # Names come from users' files, and a control character in one could rewrite the screen.
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def summary(verification: Verification) -> str:
    starts = verification.starts
    span = f"{format_time(starts.first)} to {format_time(starts.last)}"
    text = f"Starts scored: {starts.scored}, {span}."
    reasons = {
        "on dates that a component trained or tuned on (--include-seen scores them)": starts.seen,
        "that the reference lacks": starts.not_in_reference,
        "without truth": starts.without_truth,
    }
    left_out = "; ".join(f"{count} {reason}" for reason, count in reasons.items() if count)
    return f"{text} Left out: {left_out}." if left_out else text


def by_field(verification: Verification) -> dict[str, list[Score]]:
    groups = groupby(verification.scores, lambda score: f"{score.field} ({score.units})")
    return {title: list(scores) for title, scores in groups}


def table(scores: Sequence[Score]) -> list[Sequence[str]]:
    """The headings, then a row for each score. A column with nothing in it is left out."""
    columns: dict[str, Callable[[Score], str]] = {
        "region": lambda score: score.region,
        "lead": lambda score: format_duration(score.lead),
        "starts": lambda score: str(score.starts),
        "coverage": lambda score: f"{score.coverage:.1%}",
        "RMSE": lambda score: _number(score.rmse),
        "bias": lambda score: _number(score.bias),
        "ACC": lambda score: MISSING if score.acc is None else f"{score.acc:.3f}",
        "detail": lambda score: MISSING if score.detail is None else f"{score.detail:.2f}",
        "persistence": lambda score: _rival(score.persistence),
        "climatology": lambda score: _rival(score.climatology),
        "reference": lambda score: _rival(score.reference),
        f"{CONFIDENCE:.0%} interval": lambda score: interval(score.reference),
        "forecast is": lambda score: score.reference.verdict if score.reference else MISSING,
    }
    cells = [[heading, *map(cell, scores)] for heading, cell in columns.items()]
    return list(zip(*(column for column in cells if set(column[1:]) != {MISSING}), strict=True))


def legend(verification: Verification) -> list[str]:
    scores = verification.scores
    rivals = [rival for score in scores for name in RIVALS if (rival := getattr(score, name))]
    lines = []
    if rivals:
        lines.append("Each rival shows its RMSE, and by how much the forecast's is lower (skill).")
    if any(rival.coverage < 1 for rival in rivals):
        lines.append("* The rival has gaps; its RMSE and the skill rest on the values both have.")
    if verification.spectra:
        lines.append(
            "Detail is power at small scales as a share of the truth's: below 1 is blurred."
        )
    return lines


def interval(comparison: Comparison | None) -> str:
    if not comparison or not comparison.interval:
        return MISSING
    return "{:+.1%} to {:+.1%}".format(*comparison.interval)


def _rival(comparison: Comparison | None) -> str:
    if not comparison:
        return MISSING
    skill = "" if comparison.skill is None else f" ({comparison.skill:+.1%})"
    return f"{_number(comparison.rmse)}{skill}{'*' if comparison.coverage < 1 else ''}"


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:#.4g}"
