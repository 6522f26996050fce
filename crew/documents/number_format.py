"""Apply a spreadsheet number format (ECMA-376 part 1, 18.8.31) to a stored value."""

import operator
import re
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

# Excel displays 14, 22 and the East Asian dates in the user's locale, which is unknown. ISO is unambiguous.
BUILTIN_FORMATS = {
    1: "0",
    2: "0.00",
    3: "#,##0",
    4: "#,##0.00",
    9: "0%",
    10: "0.00%",
    11: "0.00E+00",
    12: "# ?/?",
    13: "# ??/??",
    15: "d-mmm-yy",
    16: "d-mmm",
    17: "mmm-yy",
    18: "h:mm AM/PM",
    19: "h:mm:ss AM/PM",
    22: "yyyy-mm-dd h:mm",
    45: "mm:ss",
    46: "[h]:mm:ss",
    47: "mm:ss.0",
    48: "##0.0E+0",
    **dict.fromkeys((20, 32), "h:mm"),
    **dict.fromkeys((21, 33), "h:mm:ss"),
    **dict.fromkeys((5, 6, 37, 38, 41, 42), "#,##0;(#,##0)"),
    **dict.fromkeys((7, 8, 39, 40, 43, 44), "#,##0.00;(#,##0.00)"),
    **dict.fromkeys((14, *range(27, 32), 34, 35, 36, *range(50, 59)), "yyyy-mm-dd"),
}
_TOKEN = re.compile(
    r'"[^"]*"|\[[^\]]*\]|[\\_*].|general|am/pm|a/p|e[+-]|y+|m+|d+|h+|s+(?:\.0+)?|g+|e+|a{3,}|.', re.I | re.S
)
_DATE_TOKEN = re.compile(r"y+|m+|d+|h+|s+(\.0+)?|\[(h+|m+|s+)\]|am/pm|a/p", re.I)
_UNSUPPORTED_DATE_TOKEN = re.compile(r"g+|e+|a{3,}|b", re.I)  # eras, and Japanese weekdays
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?\d+(?:\.\d+)?)\]")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISONS |= {"=": operator.eq, "<>": operator.ne}
_DIGITS = ("0", "#", "?")
_ROUNDING = Context(prec=1000, rounding=ROUND_HALF_UP)
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}


def format_number(stored: str, format_code: str, is_1904: bool = False) -> str:
    """Return `stored` as displayed. A value that `format_code` hides or cannot show stays unformatted."""
    general = stored
    try:
        value = Decimal(f"{float(stored):.15g}")  # Excel's precision
        general = _format_general(value)
        tokens, value = _select_section(_parse_sections(format_code), value)
        if any(map(_DATE_TOKEN.fullmatch, tokens)):
            return _format_date(value, tokens, is_1904).strip()
        text = _format_decimal(abs(value), tokens).strip()
        return f"-{text}" if value < 0 and text else text or general
    except (ValueError, ArithmeticError):
        return general


@lru_cache(maxsize=256)
def _parse_sections(format_code: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(format_code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return [section for section in sections[:3] if "@" not in section] or [["General"]]


def _select_section(sections: list[list[str]], value: Decimal) -> tuple[list[str], Decimal]:
    """Return the section for `value`, and the value without its sign if that section displays one."""
    conditions = [next(filter(None, map(_CONDITION.fullmatch, section)), None) for section in sections]
    if any(conditions):
        for section, condition in zip(sections, conditions, strict=True):
            if not condition or _COMPARISONS[condition[1]](value, Decimal(condition[2])):
                return section, abs(value) if {"-", "\\-", "(", "\\("}.intersection(section) else value
        return ["General"], value
    if value < 0 and len(sections) > 1:
        is_signed = any(_format_literal(t).strip() and t not in sections[0] for t in sections[1])
        return sections[1], -value if is_signed else value  # a sign shown only by colour would be lost
    return sections[2 if value == 0 and len(sections) > 2 else 0], value


def _format_general(value: Decimal) -> str:
    return f"{value:f}" if abs(value.adjusted()) < 20 else f"{value:E}"


def _format_literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if token.startswith(("[", "_", "*")):
        return ""
    return token[1:-1] if token.startswith('"') else token.removeprefix("\\")


def _format_decimal(value: Decimal, tokens: list[str]) -> str:
    indexes = [index for index, token in enumerate(tokens) if token in _DIGITS]
    if not indexes:
        texts = (_format_general(value) if t.lower() == "general" else _format_literal(t) for t in tokens)
        return "".join(texts)
    start, end = indexes[0], indexes[-1] + 1
    start -= start > 0 and tokens[start - 1] == "."
    body, suffix = tokens[start:end], tokens[end:]
    value *= 100 ** tokens.count("%")
    while suffix[:1] == [","]:
        value, suffix = value / 1000, suffix[1:]
    if "/" in tokens[start : end + 1] and "?" in body:
        return _format_fraction(value, body)
    if exponent_index := next((i for i, token in enumerate(body) if token.lower() in ("e+", "e-")), 0):
        decimal_count = len("".join(body[:exponent_index]).partition(".")[2])
        text = f"{float(value):.{decimal_count}E}"
    else:
        text = _fill_digits(value, body) if value or "0" in body else ""
    return "".join([*map(_format_literal, tokens[:start]), text, *map(_format_literal, suffix)])


def _format_fraction(value: Decimal, tokens: list[str]) -> str:
    digit_count = len("".join(tokens).partition("/")[2]) or 2
    integer_part, fraction = divmod(Fraction(value).limit_denominator(10**digit_count - 1), 1)
    return " ".join(str(part) for part in (integer_part, fraction) if part) or "0"


def _fill_digits(value: Decimal, tokens: list[str]) -> str:
    point_index = tokens.index(".") if "." in tokens else len(tokens)
    integer_tokens, decimals = tokens[:point_index], [t for t in tokens[point_index:] if t in _DIGITS]
    rounded = _ROUNDING.quantize(value, Decimal(1).scaleb(-len(decimals)))
    integer, _, fraction = f"{rounded:f}".partition(".")
    integer = integer.zfill(len("".join(t for t in integer_tokens if t in _DIGITS).lstrip("#?")))
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    if "," in integer_tokens:
        integer = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", integer)
    else:  # literals between the digits, as in 000-0000
        tail = ""
        for token in reversed(integer_tokens):
            if token in _DIGITS:
                integer, tail = integer[:-1], integer[-1:] + tail
            else:
                tail = _format_literal(token) + tail
        integer += tail
    return f"{integer}.{fraction}" if fraction else integer


def _format_date(value: Decimal, tokens: list[str], is_1904: bool) -> str:
    if value < 0:
        raise ValueError("a date cannot be negative")
    if any(map(_UNSUPPORTED_DATE_TOKEN.fullmatch, tokens)):
        tokens = _parse_sections("yyyy-mm-dd hh:mm:ss" if value % 1 else "yyyy-mm-dd")[0]
    seconds = round(value * 86400, 3 if any("." in t and _DATE_TOKEN.fullmatch(t) for t in tokens) else 0)
    # The 1900 system counts 29 February 1900, which did not exist.
    epoch = datetime(1904, 1, 1) if is_1904 else datetime(1899, 12, 31 if value < 60 else 30)
    moment = epoch + timedelta(milliseconds=int(seconds * 1000))
    fields = {index: token.lower() for index, token in enumerate(tokens) if _DATE_TOKEN.fullmatch(token)}
    units = ["", *(field.lstrip("[")[0] for field in fields.values()), ""]
    hour = (moment.hour % 12 or 12) if "a" in units else moment.hour
    texts = list(map(_format_literal, tokens))
    for position, (index, field) in enumerate(fields.items(), 1):
        unit, width = units[position], len(field)
        is_minute = units[position - 1] == "h" or units[position + 1] == "s"
        if field.startswith("["):
            texts[index] = str(int(seconds) // _UNIT_SECONDS[unit]).zfill(width - 2)
        elif unit == "a":
            texts[index] = "AM" if moment.hour < 12 else "PM"
        elif unit == "y":
            texts[index] = f"{moment:%Y}" if width > 2 else f"{moment:%y}"
        elif unit == "s":
            integer_part, point, decimals = field.partition(".")
            texts[index] = f"{moment.second:0{len(integer_part)}}{point}{f'{moment:%f}'[: len(decimals)]}"
        elif unit != "h" and width > 2:
            directive = {"m": "%B", "d": "%A"}[unit]
            texts[index] = moment.strftime(directive if width == 4 else directive.lower())
        else:
            number = {"h": hour, "d": moment.day, "m": moment.minute if is_minute else moment.month}[unit]
            texts[index] = f"{number:0{width}}"
    return "".join(texts)
