"""The subject, session and body side that a recording belongs to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kineme.errors import InputError

SIDE_ALIASES = {
    **dict.fromkeys(("l", "lt", "left", "gauche", "links", "sinistra", "sinistro"), "left"),
    **dict.fromkeys(("izquierda", "izquierdo", "izq", "esquerda", "esquerdo"), "left"),
    **dict.fromkeys(("r", "rt", "right", "droit", "droite", "rechts", "destra", "destro"), "right"),
    **dict.fromkeys(("derecha", "derecho", "der", "direita", "direito"), "right"),
}
"""Accepted spellings of a body side, in lower case, and their canonical form."""

_SESSION_WORD = (
    r"pre|post|before|after|baseline|follow[-_ ]?up|retest"
    r"|(?:session|ses|visit|day|week|month|trial|run)[-_ ]?\d+"
)
_SIDE_WORD = "|".join(SIDE_ALIASES)
_NAME_SUFFIX = re.compile(rf"(.+?)[-_ ./]+(?:({_SESSION_WORD})|({_SIDE_WORD}))", re.IGNORECASE)


class SubjectKey(NamedTuple):
    """The key by which EMG data are grouped. Different sessions or sides are never pooled.

    Attributes
    ----------
    subject, session
        Identifiers as the user wrote them, or "" if not specified.
    side
        "left", "right", or "" if not specified.
    """

    subject: str = ""
    session: str = ""
    side: str = ""


def format_subject_names(keys: Sequence[SubjectKey]) -> list[str]:
    """Return a display name per key: the subject, plus session or side if it has several.

    Parameters
    ----------
    keys
        All keys that the names must distinguish.

    Examples
    --------
    >>> keys = [SubjectKey("a", "1", "left"), SubjectKey("a", "2", "left"), SubjectKey("b", "1")]
    >>> format_subject_names(keys)
    ['a/1', 'a/2', 'b']
    """
    sessions_by_subject, sides_by_subject = defaultdict(set), defaultdict(set)
    for key in keys:
        sessions_by_subject[key.subject].add(key.session)
        sides_by_subject[key.subject].add(key.side)
    names = []
    for key in keys:
        components = [key.subject]
        if len(sessions_by_subject[key.subject]) > 1:
            components.append(key.session)
        if len(sides_by_subject[key.subject]) > 1:
            components.append(key.side)
        names.append("/".join(filter(None, components)))
    return names


def parse_subject_name(name: str) -> SubjectKey:
    """Split the words for a session and a side from the end of `name`, such as a file's stem.

    A side of one or two letters counts only after a name with a digit: it may be an initial.

    Examples
    --------
    >>> tuple(parse_subject_name("S01_pre_L")), tuple(parse_subject_name("anna_r"))
    (('S01', 'pre', 'left'), ('anna_r', '', ''))
    """
    key = SubjectKey(name)
    while match := _NAME_SUFFIX.fullmatch(key.subject):
        subject, session, side = match.groups()
        if session:
            key = key._replace(subject=subject, session=f"{session} {key.session}".strip())
        elif not key.side and (len(side) > 2 or re.search(r"\d", subject)):
            key = key._replace(subject=subject, side=SIDE_ALIASES[side.casefold()])
        else:
            break
    return key


def parse_side(text: str) -> str:
    """Return "left" or "right", or "" for blank text.

    Parameters
    ----------
    text
        A key of `SIDE_ALIASES` in any letter case, or blank.

    Raises
    ------
    InputError
        If `text` is anything else.
    """
    alias = text.strip().casefold()
    if not alias:
        return ""
    if alias not in SIDE_ALIASES:
        raise InputError(f"{text!r} is not a side", "Write left or right.")
    return SIDE_ALIASES[alias]
