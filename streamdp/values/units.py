"""Patterns for the currencies, multiples and units around a number, and a parser of clock times."""

import re

_CODES = """
    AED ARS AUD BDT BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP GHS HKD HUF IDR ILS INR ISK JPY
    KES KRW MAD MXN MYR NGN NOK NZD PEN PHP PKR PLN QAR RMB RON RSD RUB SAR SEK SGD THB TRY TWD UAH
    USD VND ZAR BTC ETH
"""
_UNITS = """
    mcg μg mg g kg lb lbs oz nm μm mm cm m km mi ft ml dl cl ns μs ms s sec secs min mins h hr hrs
    kb mb gb tb kib mib gib hz khz mhz ghz kw kwh mwh kcal bpm mmhg hpa kpa psi mph kph rpm db px
    seconds minutes hours day days week weeks month months year years yr yrs m2 m3 cm2 km2
"""
_LETTERS = r"[^\W\d_]"
# Looking ahead spares most texts a long list of alternatives.
_CODE = f"(?={_LETTERS}{{3}}(?:[A-Z]{{0,2}}\\$|(?!{_LETTERS})))(?i:{'|'.join(_CODES.split())})"
_SIGN = r"[A-Z]{0,2}\$|[£¥฿\u20a0-\u20c0]"
CURRENCY = rf"(?:(?:{_CODE} ?)?(?:{_SIGN})|{_CODE}|(?:kr|Fr|Rs|Rp)\.?|RM|TL|R(?= ))"
# Whoever writes one of these before the digits also groups thousands with commas.
POINT_CURRENCIES = frozenset({"$", "US$", "£", "¥", "₹", "USD", "GBP", "JPY", "INR"})
# Whoever writes one of these after the digits, or Rp before them, groups thousands with points.
COMMA_CURRENCIES = frozenset({"€", "kr", "kr.", "zł", "Kč", "Ft", "₽", "₺", "₫", "TL"})
MONEY_MULTIPLES = {"mn": 6, "MM": 6, "m": 6, "B": 9, "b": 9}  # only after a currency
MULTIPLES = {"k": 3, "K": 3, "M": 6, "bn": 9, " thousand": 3, " million": 6, " billion": 9}
UNIT = (
    rf" ?(?:%|{CURRENCY}|(?={_LETTERS})(?i:{'|'.join(_UNITS.split())})[²³]?"
    rf"|°[CF]?|[LVW円元]|Kč|zł|Ft"
    rf"|sq\.? ?(?:ft|m|mi|km)\.?"
    rf"|(?:{CURRENCY}|{_LETTERS}{{0,6}}) ?/ ?{_LETTERS}(?:{_LETTERS}|[23]){{0,6}})"
    # Any other word needs a space and a small letter, which "4WD" and "200 OK" lack.
    rf"| (?![A-Z]|[ap]\.?m\b|[cd]r\b){_LETTERS}{{1,12}}\.?"
)
# A unit whose first letter may be taken for a multiple, as in 72kg.
PREFIXED_UNIT = re.compile(
    rf"(?<=[0-9]) ?(?=[kKM]{_LETTERS})"
    rf"((?i:{'|'.join(unit for unit in _UNITS.split() if unit[0] in 'km')})(?![A-Za-z]))"
)

_CLOCK = re.compile(
    r"(?:(?P<days>-?[0-9]{1,9}) days?,? \+?)?"
    r"(?P<hours>[0-9]{1,4})(?::(?P<minutes>[0-5][0-9])(?::(?P<seconds>[0-6][0-9](?:\.[0-9]+)?))?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?",
    re.IGNORECASE,
)
_PART = r"(?:([0-9]{1,9}(?:\.[0-9]+)?)%s)?"
_PERIOD = re.compile(
    rf"P(?=[0-9T]){_PART % 'D'}(?:T(?=[0-9]){_PART % 'H'}{_PART % 'M'}{_PART % 'S'})?"
)
_SPAN = re.compile(
    "(?=[0-9]+[dhm].*[0-9])" + "".join(_PART % u for u in ("d ?", "h ?", "m(?:in)? ?", "s"))
)
_PERIOD_SECONDS = 86_400, 3600, 60, 1


def clock_seconds(text: str) -> float | None:
    """Return the seconds in a time (2:30 PM) or duration (1 day, 2:30:00; 2h 30m; PT2H30M)."""
    if period := _PERIOD.fullmatch(text) or _SPAN.fullmatch(text):
        parts = zip(period.groups("0"), _PERIOD_SECONDS, strict=True)
        return sum(float(part) * seconds for part, seconds in parts)
    clock = _CLOCK.fullmatch(text)
    if clock is None or not (clock["minutes"] or clock["half"]):
        return None
    hours = int(clock["hours"])
    if half := clock["half"]:
        hours = hours % 12 + 12 * (half in "pP")
    hours += 24 * int(clock["days"] or 0)
    return 3600 * hours + 60 * int(clock["minutes"] or 0) + float(clock["seconds"] or 0)
