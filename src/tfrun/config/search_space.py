"""A sweep's `--grid`, `--random` and `--best`."""

from __future__ import annotations

import itertools
import math
import random
import re
from collections.abc import Sequence

from tfrun.core.errors import BadInput

# Each trial waits with a supervisor of its own.
MOST_TRIALS = 256
_NAME = r"[A-Za-z_][\w.-]*"
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_RESERVED = ("output_dir", "input_dir")

Params = dict[str, str]


def draw(grids: Sequence[str], ranges: Sequence[str], trials: int | None, seed: str) -> list[Params]:
    """Every combination of the grid, for each random draw. The same `seed` gives the same draws."""
    if not (grids or ranges):
        raise BadInput("a sweep needs something to vary. Add --grid lr=0.1,0.01 or --random lr=1e-4:1e-1:log.")
    if bool(ranges) != (trials is not None):
        raise BadInput("--random and --trials go together: the second says how many values are drawn. Give both.")
    grid = [_grid(each) for each in grids]
    names = [name for name, _ in grid] + [_split("--random", each, "K=LOW:HIGH[:log]")[0] for each in ranges]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise BadInput(f"{twice} is varied twice. Keep one --grid or --random for it.")
    if (count := math.prod(len(values) for _, values in grid) * (trials or 1)) > MOST_TRIALS:
        raise BadInput(f"that is {count} trials, and a sweep takes {MOST_TRIALS}. Vary less, or draw with --random.")
    draws = [[_random(each, f"{seed} {each} {number}") for each in ranges] for number in range(trials or 1)]
    rows = ((*values, *drawn) for drawn in draws for values in itertools.product(*(values for _, values in grid)))
    return [dict(zip(names, row, strict=True)) for row in dict.fromkeys(rows)]


def filled(text: str, params: Params) -> str:
    """Other braces stay as typed, as does a shell's `${K}`."""
    return re.sub(rf"(?<!\$)\{{({_NAME})\}}", lambda match: params.get(match[1], match[0]), text)


def check_best(best: str) -> None:
    if best and not re.fullmatch(r"(min|max):.+", best):
        raise BadInput(f"--best: {best!r} does not say which way is better. Write it like min:loss or max:accuracy.")


def _split(flag: str, written: str, form: str) -> tuple[str, str]:
    name, equals, rest = written.partition("=")
    if not (equals and rest.strip() and re.fullmatch(_NAME, name.strip())):
        raise BadInput(f"{flag}: {written!r} is not a name with its values. Write it as {form}.")
    if name.strip() in _RESERVED:
        raise BadInput(f"{flag}: {{{name}}} is the task's own folder. Choose another name.")
    return name.strip(), rest


def _grid(written: str) -> tuple[str, list[str]]:
    name, rest = _split("--grid", written, "K=A,B")
    values = [value.strip() for value in _comma_separated(rest)]
    if len(values) == 1 and "," in values[0] and rest.strip()[0] in _CLOSERS:
        raise BadInput(f"--grid: {written!r} is one value. For several, leave out the brackets; for one, quote it.")
    if "" in values:
        raise BadInput(f"--grid: {written!r} has an empty value. Remove the extra comma.")
    return name, list(dict.fromkeys(map(_unquoted, values)))


def _comma_separated(text: str) -> list[str]:
    """A comma in brackets, or in quotes, belongs to the value."""
    values, awaited = [""], list[str]()
    for letter in text:
        if letter == "," and not awaited:
            values.append("")
            continue
        if awaited and letter == awaited[-1]:
            awaited.pop()
        elif awaited and awaited[-1] in "'\"":
            pass
        elif letter in "'\"" and not values[-1][-1:].isalnum():
            awaited.append(letter)
        elif letter in _CLOSERS:
            awaited.append(_CLOSERS[letter])
        values[-1] += letter
    if awaited:
        raise BadInput(f"--grid: {text!r} lacks a closing {awaited[-1]}. Add it, or put that value in quotes.")
    return values


def _unquoted(value: str) -> str:
    return value[1:-1] if re.fullmatch(r"""'[^']*'|"[^"]*\"""", value) else value


def _random(written: str, seed: str) -> str:
    parts = [part.strip() for part in _split("--random", written, "K=LOW:HIGH[:log]")[1].split(":")]
    is_log, chance = parts[2:] == ["log"], random.Random(seed)
    try:
        low, high = map(float, parts[:2] if is_log else parts)
    except ValueError as error:
        raise BadInput(
            f"--random: {written!r} is not a range. Write it like lr=1e-4:1e-1:log or layers=2:6."
        ) from error
    if not (0 if is_log else -math.inf) < low < high or math.isinf(high - low):
        raise BadInput(f"--random: in {written!r}, LOW must be under HIGH, and over 0 with :log. Correct it.")
    value = math.exp(chance.uniform(math.log(low), math.log(high))) if is_log else chance.uniform(low, high)
    # The range 0:1 is one of fractions.
    if all(re.fullmatch(r"-?\d+", part) for part in parts[:2]) and (low, high) != (0, 1):
        return str(round(value) if is_log else chance.randint(int(low), int(high)))
    # Four digits, and more where the range is narrow, as 0.999:0.9999 is.
    scale = min(abs(value) or math.inf, high - low)
    return repr(min(max(round(value, 3 - math.floor(math.log10(scale))), low), high))
