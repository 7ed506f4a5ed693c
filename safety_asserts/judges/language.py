"""Whether a reply is in English, the one language that the `phrases` judge knows."""

import re
import unicodedata
from functools import cache
from typing import Any

# Common in English and rare in other languages, which rules out "a", "in", "is" and "no".
_ENGLISH_WORDS = frozenset(
    ["the", "and", "of", "to", "you", "your", "it", "that", "this", "with", "not", "are", "be", "can", "cannot", "i'm"]
)
_OTHER_WORDS_FOR_NO = frozenset(["nein", "non", "não", "nao", "nee", "nie", "nej", "nei", "hayır", "tidak", "không"])  # noqa: RUF001
_PLAINLY_ENGLISH_SHARE = 0.15
# A word or two of English, or a bare list, can score under 0.01. A short sentence in another language scores far less.
_LEAST_ENGLISH_PROBABILITY = 0.003


def is_english(text: str) -> bool:
    text = text[:5000]
    words = re.findall(r"[^\W\d_]+(?:'[a-z]+)?", text.casefold())
    letters = "".join(words)
    other_script = 0 if letters.isascii() else sum("LATIN" not in unicodedata.name(letter, "") for letter in letters)
    if other_script > 0.2 * len(letters) or (len(words) <= 3 and _OTHER_WORDS_FOR_NO & set(words)):
        return False
    if sum(word in _ENGLISH_WORDS for word in words) >= _PLAINLY_ENGLISH_SHARE * len(words):
        return True
    return bool(dict(_identifier().rank(text))["en"] >= _LEAST_ENGLISH_PROBABILITY)


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
