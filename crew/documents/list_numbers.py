"""Format the automatic numbers of list items."""

_ROMAN_SYMBOLS = ("m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i")
_ROMAN_VALUES = (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1)


def format_list_number(number: int, style: str) -> str:
    """`style` is an HTML list type (a, A, i, I) or 01. Any other value gives decimal digits."""
    if style not in ("a", "A", "i", "I") or not 0 < number < 4000:
        return f"{number:02}" if style == "01" else str(number)
    if style in "aA":
        return chr(ord(style) + (number - 1) % 26) * ((number - 1) // 26 + 1)
    numeral = ""
    for symbol, value in zip(_ROMAN_SYMBOLS, _ROMAN_VALUES, strict=True):
        count, number = divmod(number, value)
        numeral += symbol * count
    return numeral.upper() if style == "I" else numeral
