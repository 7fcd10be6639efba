"""Numbers in the command's text."""

import math


def decimal(number: float, places: int = 8) -> str:
    """With so many decimals, or with an exponent where they would be mostly zeros. Only 0 is shown as 0."""
    if number and abs(number) < 10 ** -math.ceil(places / 2):
        return f"{number:.{places}e}"
    return f"{number:z.{places}f}"
