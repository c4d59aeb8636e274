"""The manual's page of the sweep's results."""

import collections
import re
from pathlib import Path

from tests.architectures.catalog import TASKS
from tests.architectures.trial import (
    FIXED_BATCH,
    FIXED_LAYOUT,
    FIXED_LENGTH,
    IN_FLOAT64,
    LOST_WRITES,
    RUN_FIRST,
    Status,
)
from tests.export.zoo import TOLERANCE

PATH = Path(__file__).parents[2] / "docs" / "architectures.md"

_INTRODUCTION = """\
# Architectures

Of the {built} architectures below that run in PyTorch when shrunk, **{matches} convert and match**
({share:.1%}), {refused} are refused, and {wrong} give a wrong result. They are all that
transformers lists for these tasks, and five networks of diffusers ({versions}).
{marked} of those that match have a limit or need an option, as [marked](#these-match).

{counts}

Each is built from its default configuration, with random weights, a width of 32, and one layer of
each kind. A vision-language model gets images, and a speech model audio. Outputs, buffers and
gradients must be within {tolerance:g} of PyTorch's, as a share of each tensor's largest value, on
other inputs than the example. Eval mode is converted with the default settings, and compared at
another batch size and length, as are the outputs of its `source()`. Train mode has dropout at 0,
and fixed sizes.

`python -m tests.architectures` writes this page, and `make test-all` checks it.
"""

# The first pattern that an error matches gives its cause. Any other error gives its own first line.
_CAUSES = {
    r"requires the (\w+) library": r"It needs `\1`",
    r"it takes over (\d+) s": r"Converting and compiling take over \1 s",
    r"the model changes self\.\S*?(\w+)[, ]": "A call changes Python attributes",
    r"the model draws (random numbers )?from": "It draws from NumPy or `random`",
    r"sets the seed": "It sets PyTorch's seed",
    r"fixed by the example": "Python code reads the tokens, which are then fixed by the example",
    r"NeedsValues|branches on, or takes a size from": "Python code needs a tensor's values",
    r"a size that depends on values": "A size depends on values",
    r"operators are not supported:\s+([\w.]+)": r"`\1` is not supported",
}


def listed_as_matching():
    section = PATH.read_text("utf-8").partition("\n## These match\n")[2]
    return set(re.findall(r"\w+", section)) & TASKS.keys()


def render(outcomes, versions):
    total = collections.Counter(outcome.status for outcome in outcomes.values())
    built = len(outcomes) - total[Status.NOT_BUILT]
    introduction = _INTRODUCTION.format(
        built=built,
        matches=total[Status.MATCHES],
        share=total[Status.MATCHES] / built,
        marked=sum(x.status == Status.MATCHES and bool(x.detail) for x in outcomes.values()),
        refused=total[Status.REFUSED],
        wrong=total[Status.WRONG] or "none",
        counts=_counts(outcomes),
        tolerance=TOLERANCE,
        versions=versions,
    )
    failures = [
        f"## {status.capitalize()}\n\n{_causes(outcomes, status)}\n"
        for status in (Status.WRONG, Status.REFUSED, Status.NOT_BUILT)
        if total[status]
    ]
    if missing := sorted(TASKS.keys() - outcomes.keys()):
        failures.append(
            f"## Not run\n\nThese {len(missing)} are in no count: {', '.join(missing)}\n"
        )
    return "\n".join([introduction, *failures, _matches(outcomes)])


def _table(header, rows):
    return "\n".join(
        f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows]
    )


def _counts(outcomes):
    counts = collections.Counter((TASKS[name], x.status) for name, x in outcomes.items())
    rows = [[task, *(counts[task, x] for x in Status)] for task in dict.fromkeys(TASKS.values())]
    return _table(["Task", *map(str.capitalize, Status)], rows)


def _cause(error):
    for pattern, cause in _CAUSES.items():
        if found := re.search(pattern, error):
            return found.expand(cause)
    return re.sub(r"^In \w+ mode, ", "", error.strip().splitlines()[0]).replace("|", r"\|")


def _place(error):
    """The mode, if eval mode passed, and the line that the error names."""
    mode = ["train mode"] * error.startswith("In train mode")
    place = ", ".join(mode + re.findall(r"\w+\.py:\d+", error)[:1])
    return f" ({place})" if place else ""


def _causes(outcomes, status):
    groups = collections.defaultdict(list)
    for name, outcome in sorted(outcomes.items()):
        if outcome.status == status:
            groups[_cause(outcome.detail)].append(name + _place(outcome.detail))
    rows = sorted(groups.items(), key=lambda group: -len(group[1]))
    return _table(["Cause", "Architectures"], [(cause, ", ".join(names)) for cause, names in rows])


def _matches(outcomes):
    groups = collections.defaultdict(list)
    for name, outcome in sorted(outcomes.items()):
        if outcome.status == Status.MATCHES:
            groups[TASKS[name]].append(name + outcome.detail)
    return (
        "## These match\n\n"
        f"{FIXED_LENGTH} The model takes only the example's length or image size.\n"
        f"{FIXED_BATCH} It takes only the example's sizes, the batch size too.\n"
        f"{FIXED_LAYOUT} Grids, padding and the images' tokens must also be as in the example.\n"
        f"{RUN_FIRST} The module must be called once before it is converted, as the error says.\n"
        f"{IN_FLOAT64} Compared in float64, since PyTorch's own float32 misses the tolerance.\n"
        f'{LOST_WRITES} Train mode writes to a parameter, and needs `allow="lost_writes"`.\n\n'
        + "\n".join(f"**{task}.** {', '.join(names)}\n" for task, names in sorted(groups.items()))
    )
