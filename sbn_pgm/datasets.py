"""Small published tables to try the library on."""

import pandas as pd

__all__ = ["coal_miners"]

_SYMPTOMS = (("yes", "yes"), ("yes", "no"), ("no", "yes"), ("no", "no"))
_MINERS = {
    "20-24": (9, 7, 95, 1841),
    "25-29": (23, 9, 105, 1654),
    "30-34": (54, 19, 177, 1863),
    "35-39": (121, 48, 257, 2357),
    "40-44": (169, 54, 273, 1778),
    "45-49": (269, 88, 324, 1712),
    "50-54": (404, 117, 245, 1324),
    "55-59": (406, 152, 225, 967),
    "60-64": (372, 106, 132, 526),
}


def coal_miners() -> pd.DataFrame:
    """Breathlessness and wheeze by age among 18,282 coal miners (Ashford and Sowden, 1970).

    Example:
        >>> coal_miners().head(2)
             Age Breathless Wheeze  Freq
        0  20-24        yes    yes     9
        1  20-24        yes     no     7
    """
    rows = [
        (age, *symptoms, count)
        for age, counts in _MINERS.items()
        for symptoms, count in zip(_SYMPTOMS, counts, strict=True)
    ]
    return pd.DataFrame(rows, columns=["Age", "Breathless", "Wheeze", "Freq"])
