"""The names and units of table columns: their normalization, their synonyms, and units of time."""

import re
import unicodedata
from collections.abc import Collection, Sequence

SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "usec", "microseconds"), 1e-6),
    "min": 60.0,
}
"""Keyed by the case-folded unit. Case folding turns the micro sign into a Greek mu."""
COUNT_UNITS = ("frame", "frames", "sample", "samples", "index", "idx")
"""The units of a time that is counted, so that its conversion to seconds needs a rate."""
TRUE_CELLS = ("1", "x", "y", "yes", "true")
FALSE_CELLS = ("", "0", "-", "n", "no", "false", "none")

_IDENTIFIER = r"(id|no|nr|num|number|name|code)?"
_SYNONYMS = {
    "path": r"paths|(file|clip|video|recording)(name|path)?",
    "label": rf"(labels?|class|movement|exercise|gesture|action){_IDENTIFIER}",
    "grade": r"grades|grading",
    "subject": rf"(subjects?|subj|participant|patient|person|performer|signer){_IDENTIFIER}",
    "session": rf"(sessions?|sess|visit){_IDENTIFIER}",
    "side": r"(body)?sides?|leg|limb",
    "condition": rf"(conditions?|cond){_IDENTIFIER}",
    "trial": rf"(trials?|cycle|stride|repetition|rep){_IDENTIFIER}",
    "fps": r"framerate(hz|fps)?|framespersecond|fpshz",
    "box": r"bbox|boundingbox|roi",
    "events": r"events?(file|path|table)?",
    "exclude": r"excluded|exclusions?|excl|omit(ted)?|skip(ped)?|reject(ed)?|ignored?|drop(ped)?"
    r"|discard(ed)?|bad",
    "include": r"included|used?|keep|valid",
}
"""The other spellings of each standard column, in lower case and without punctuation."""

_SPACES = re.compile(r"[ \u00a0\u2000-\u200a\u202f\u205f\u3000]+")
_ZERO_WIDTH = re.compile(r"[\u200b\u2060\ufeff]")
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z]{2})(?=[A-Z])")
_BRACKETED_UNIT = re.compile(r"(.*?)\s*[(\[\uff08]((?:[^()\[\]]|\(\w*\))*)[)\]\uff09]")
_MAX_TITLE_CHARACTERS = 200
"""Bounds the time that `_BRACKETED_UNIT` spends backtracking."""
_VOLTAGE_UNIT = re.compile(r"[muμ]?v|volts?")
_DIMENSIONLESS_UNIT = re.compile(
    r"-|a\.? ?u\.?|%? ?(of )?(mv[ci]+|rv[ce]|max|peak)\w*|%.*mv[ci].*|%|counts?|adc|bits?|raw"
    r"|unknown|none|n/?a|norm(\.|ali[sz]ed)?|([muμ]?v)/\w*v\w*|[muμ]?v ?rms"
)
_PHYSICAL_UNIT = re.compile(
    r"[kcm]?m|k?n|n[ .·*-]?m+|k?g|deg(rees?)?|°c?|rad|k?hz|fps|bpm|rpm|w|j|k?pa|px|pixels?"
    r"|(k?n|nm|[kcm]?m|deg|°|rad|m?l|w|1)/\S+"
)
_SUMMARY_LABEL = re.compile(
    r"(grand|sub)?totals?|totale|gesamt|summe|sum|mean|average|avg|median|sd|std|stdev|sem"
)
_UNITS_ROW_FILLER = re.compile(r"|[-\u2013\u2014]+|units?:?|text|string|name|label|id|#")


def normalize_name(name: str) -> str:
    r"""Return `name` stripped and in NFC, with each run of spaces of any kind as one plain space.

    Examples
    --------
    >>> normalize_name("arm\u00a0raise\u200b ")
    'arm raise'
    """
    name = _SPACES.sub(" ", _ZERO_WIDTH.sub("", name))
    return unicodedata.normalize("NFC", name.strip())


def split_words(name: str) -> list[str]:
    """Split `name` at punctuation and at camel case, into case-folded words.

    Examples
    --------
    >>> split_words("handSpeed (cm/s)")
    ['hand', 'speed', 'cm', 's']
    """
    return [word.casefold() for word in _WORD_BOUNDARY.split(name) if word]


def split_unit(title: str) -> tuple[str, str]:
    """Split a column `title` into its name and the text in trailing brackets, if any.

    Examples
    --------
    >>> split_unit("BICEPS BR. LT (uV)"), split_unit("X[s]"), split_unit("soleus")
    (('BICEPS BR. LT', 'uV'), ('X', 's'), ('soleus', ''))
    """
    match = _BRACKETED_UNIT.fullmatch(title.strip()[:_MAX_TITLE_CHARACTERS])
    if not match:
        return title.strip(), ""
    compact_unit = match[2].replace(" ", "")
    is_voltage = _VOLTAGE_UNIT.fullmatch(compact_unit.casefold())
    return match[1], compact_unit if is_voltage else match[2].strip()


def is_emg_unit(unit: str) -> bool:
    """Return whether `unit` is a voltage, or dimensionless as in `%MVC`."""
    key = unit.casefold()
    return bool(_VOLTAGE_UNIT.fullmatch(key) or _DIMENSIONLESS_UNIT.fullmatch(key))


def is_unit(text: str) -> bool:
    """Return whether `text` is a known unit of any quantity."""
    if text in ("M", "G"):  # As in `Gastroc (M)`, for medial or gauche.
        return False
    key = text.casefold()
    is_time = key in SECONDS_PER_UNIT or key in COUNT_UNITS
    return is_time or is_emg_unit(key) or bool(_PHYSICAL_UNIT.fullmatch(key))


def is_units_row(cells: Sequence[str]) -> bool:
    """Return whether the stripped `cells` of a row hold units, and no data.

    Examples
    --------
    >>> is_units_row(["", "s", "[mV]", "%MVC"]), is_units_row(["a.mp4", "m"])
    (True, False)
    """
    units = [
        cell
        for cell in cells
        if not _UNITS_ROW_FILLER.fullmatch(cell.casefold())
        and cell.casefold() not in ("na", "n/a", "none")
    ]
    return (bool(units) or "-" in cells) and all(
        is_unit(cell) or cell.startswith("% ") or re.fullmatch(r"[(\[]\D*[)\]]", cell)
        for cell in units
    )


def is_summary_label(label: str) -> bool:
    """Return whether `label` is that of a spreadsheet's summary row, such as Total or Mean."""
    return bool(_SUMMARY_LABEL.fullmatch("".join(split_words(label))))


def find_standard_name(title: str, standard_names: Collection[str]) -> str | None:
    """Return the one of `standard_names` that a column `title` is a spelling of, or None.

    Examples
    --------
    >>> find_standard_name("Participant ID", ["label", "subject"])
    'subject'
    """
    key = "".join(split_words(title.replace("%", " percent ")))
    for name in standard_names:
        if key == name or (name in _SYNONYMS and re.fullmatch(_SYNONYMS[name], key)):
            return name
    return None


def split_time_title(title: str, unit: str = "") -> tuple[str, str]:
    """Split the title of a column of times into the name of its event and its unit.

    Parameters
    ----------
    title
        The column title, with its unit at any position.
    unit
        The unit from a row of units, if there is one.

    Returns
    -------
    Both case-folded. The unit is empty if none is stated.

    Examples
    --------
    >>> split_time_title("startFrame"), split_time_title("Heel strike time (ms)")
    (('start', 'frame'), ('heel strike', 'ms'))
    """
    words = split_words(re.sub(r"(?i)(?<=[a-z]{3})(time|frame)\b", r" \1", title))
    unit_words = [word for word in words if word in COUNT_UNITS or word in SECONDS_PER_UNIT]
    filler_words = ("time", "times", "timestamp", "t", "in", "at", "no", "number", *unit_words)
    name = " ".join(word for word in words if word not in filler_words)
    return name, unit_words[0] if unit_words else unit.casefold()
