"""Parsing of channel, column and event names: muscles, body sides and the roles of events."""

import re
from collections.abc import Sequence
from functools import lru_cache

from kineme.io.column_names import split_words
from kineme.io.subjects import SIDE_ALIASES

START_ROLE = "begins"
"""The role of an event that starts a gait cycle or a trial."""
END_ROLE = "ends"
"""The role of an event that ends the stance phase or the movement."""

_PATTERN_BY_ROLE = {
    START_ROLE: r"(foot|heel)?(strike|contact|on)|touchdown|initialcontact|[hf]s|hc|ic|td"
    r"|(movement|move|reach|trial|cycle)?(onset|start|begin)|go",
    END_ROLE: r"(foot|toe|lift|take)?off|to|fo|lo|(movement|move|reach|trial)?(offset|end|stop)",
}
_LETTER_BOUNDARY = r"(?<![^\W_])({})(?![^\W_])"
_SIDE_WORDS = "|".join(alias for alias in SIDE_ALIASES if len(alias) > 2)
_SIDE_PATTERNS = (
    re.compile(_LETTER_BOUNDARY.format(_SIDE_WORDS), re.IGNORECASE),
    re.compile(_LETTER_BOUNDARY.format("lt?|rt?"), re.IGNORECASE),
    re.compile(r"((?<![^\W_])(?:left|right)|(?<!up)(?:left|right)(?![^\W\d_]))", re.IGNORECASE),
    re.compile(r"^([lr])(?=[A-Z]{2}|[A-Z][a-z])"),
)
"""In order of precedence: in `Gastroc L right`, L stands for lateralis."""
_FRENCH_RECTUS = re.compile(
    r"^droit(?=[\W_]+(f[eé]m|ant|int|abd|de))|(?<=grand.)droit", re.IGNORECASE
)
"""Here `droit` means rectus, not right."""
_PAIRED_MARKS = (
    (r"([lr])(.{2,})()", "l"),
    (r"([gd])[\W_]+(.+)()", "g"),
    (r"()(.{2,})([lr])", "l"),
    (r"()(.+?)[\W_]+([gd])\W?", "g"),
    (r"()(.+?)[\W_]+(li|re)\W?", "li"),
    (r"()(.+?)[\W_]+(sx|dx)\W?", "sx"),
)
"""Patterns with the groups prefix, muscle and suffix, and the mark for left."""
_MIN_UNPAIRED_NAMES = 4
"""This many names that all begin with L or R are unlikely to do so by chance."""
_MUSCLE_WORD = re.compile(
    r"[lr]?(ta|so|gm|gl|mg|lg|rf|vl|vm|bf|st|sm|pl|tfl|bb|tb|ad|pd|fc[ru]|ec[ru]|fd[sip]|edc|apb"
    r"|(tib|sol|gas|vas|glut|gmax|gmed|bic|tric|delt|pec|trap|brac|semi|pero|rectus|flexor"
    r"|extensor|adductor|abductor|latis|infra|supra|erector|oblique|hamst|quadri)[a-z]*|tri)"
)


def simplify_name(name: str) -> str:
    """Return `name` case-folded and without spaces or punctuation, as a key for comparisons."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def is_muscle_name(name: str) -> bool:
    """Return whether `name` contains the name or the usual abbreviation of a major muscle."""
    return any(map(_MUSCLE_WORD.fullmatch, split_words(name)))


def split_side(name: str) -> tuple[str, str]:
    """Split `name` into the name without its side word, and "left", "right" or "".

    Examples
    --------
    >>> split_side("BICEPS BR. LT"), split_side("R_soleus"), split_side("RF")
    (('BICEPS BR.', 'left'), ('soleus', 'right'), ('RF', ''))
    >>> split_side("rREF"), split_side("Droit femoral Gauche")
    (('REF', 'right'), ('Droit femoral', 'left'))
    """
    searched_name = _FRENCH_RECTUS.sub("xxxxx", name)
    for pattern in _SIDE_PATTERNS:
        if match := pattern.search(searched_name):
            prefix, suffix = (
                name[: match.start()].rstrip(" _-("),
                name[match.end() :].lstrip(" _-.)"),
            )
            return f"{prefix} {suffix}".strip() or name, SIDE_ALIASES[match[1].casefold()]
    return name, ""


def split_sides(names: Sequence[str]) -> list[tuple[str, str]]:
    """Apply `split_side` to the channel `names` of one recording, and also recognize bare letters.

    A letter such as that of `LTIB` marks a side only if `RTIB` is there too, or if every name has
    such a letter.

    Examples
    --------
    >>> split_sides(["LTIB", "RTIB", "RF", "LG"])
    [('TIB', 'left'), ('TIB', 'right'), ('RF', ''), ('LG', '')]
    """
    results = [split_side(name) for name in names]
    for index, name in enumerate(names):
        if name[:1] == "l" and f"m{name[1:]}" in names and f"r{name[1:]}" not in names:
            results[index] = name, ""  # Lateral and medial, as in lGAS and mGAS.
    for pattern, left_mark in _PAIRED_MARKS:
        indices = [index for index, (_, side) in enumerate(results) if not side]
        candidates = {
            index: (match[2], "left" if (match[1] + match[3]).casefold() == left_mark else "right")
            for index in indices
            if (match := re.fullmatch(pattern, names[index], re.IGNORECASE))
        }
        keys = {(muscle.casefold(), side) for muscle, side in candidates.values()}
        paired = {muscle for muscle, _ in keys if {(muscle, "left"), (muscle, "right")} <= keys}
        is_convention = len(candidates) == len(indices) and (
            bool(paired) or len(candidates) == len(names) >= _MIN_UNPAIRED_NAMES
        )
        # With several pairs, an unpaired name follows the convention if it remains a muscle.
        for index, (muscle, side) in candidates.items():
            is_lateral = f"m{muscle}".casefold() in map(str.casefold, names)
            is_unpaired_muscle = len(paired) > 1 and is_muscle_name(muscle) and not is_lateral
            if is_convention or muscle.casefold() in paired or is_unpaired_muscle:
                results[index] = muscle, side
    return results


def map_event_roles(names: Sequence[str]) -> dict[str, str]:
    """Map the simplified first of `names` to `START_ROLE`, and any second to `END_ROLE`."""
    return dict(zip(map(simplify_name, names), (START_ROLE, END_ROLE), strict=False))


@lru_cache
def classify_event(label: str, context: str = "") -> tuple[str | None, str]:
    """Infer the role and the side of an event from conventional names.

    Parameters
    ----------
    label
        The name of the event, which may include a side.
    context
        The side that the file states separately. It takes precedence over one in `label`.

    Returns
    -------
    `START_ROLE`, `END_ROLE` or None; and "left", "right" or "".

    Examples
    --------
    >>> classify_event("LHS"), classify_event("Foot Off", "Right"), classify_event("blink")
    (('begins', 'left'), ('ends', 'right'), (None, ''))
    """
    name, label_side = split_side(label)
    key = simplify_name(name)
    candidates = [(key, label_side)]
    for prefix, side in SIDE_ALIASES.items():
        if key.startswith(prefix):
            candidates.append((key.removeprefix(prefix), side))
    context_side = SIDE_ALIASES.get(simplify_name(context))
    for stem, side in candidates:
        for role, pattern in _PATTERN_BY_ROLE.items():
            if re.fullmatch(pattern, stem):
                return role, context_side or side
    return None, context_side or label_side
