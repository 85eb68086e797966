"""English text as stems."""

import re
import unicodedata
from functools import lru_cache

import snowballstemmer

WORD = re.compile(r"[^\W_]+")
STOP_WORDS = frozenset(
    WORD.findall(
        """a about above across after again against all along also am among an and another any are around as
        at be because been before behind being below beside between both but by can could d did do does doing
        down during each either every few for from had has have having he her here hers herself him himself
        his how i if in into is it its itself just ll m many may me might mine more most much must my myself
        near no nor not of off on once only onto or other our ours ourselves out over own re s same shall she
        should so some such t than that the their theirs them themselves then there these they this those
        through to too under until up upon us ve very was we were what when where which while who whom whose
        why will with within without would you your yours yourself yourselves"""
    )
)

_STEMMER = snowballstemmer.stemmer("english")


def words_of(text: str) -> list[str]:
    """In lower case and without accents, so that Café is cafe."""
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return WORD.findall(text.casefold())


@lru_cache(maxsize=2**20)
def stem(word: str) -> str:
    return str(_STEMMER.stemWord(word))
