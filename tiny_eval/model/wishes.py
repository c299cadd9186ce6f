"""Read a prompt as people write it: what is wanted, what is to be left out, and at what tempo.

The score, `describe` and the report all read prompts through `read_wishes`. The words are in `wishes.txt`.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

_FIRST_UNSPACED = "\u3000"  # Chinese, Japanese and Korean are matched a character at a time
_LONGEST_PHRASE = 10  # words or characters
_LONGEST_LIST = 40  # tokens that a negation may reach across commas
_LONGEST_BEFORE_EXCEPT = 5  # words, as in "any style you like except"
_SLOWEST_BPM, _FASTEST_BPM = 30, 300
_CONTENT = ("word", "name", "as", "filler", "omissible", "loop", "verb", "out")  # the roles that a wish is made of
_WORD = re.compile(
    r"(?P<tempo>(?P<low>\d{2,3}(?:\.\d+)?)(?: ?(?:-|to) ?(?P<high>\d{2,3}))?[ -]?(?:bpm|beats per minute)"
    r"|(?:bpm|tempo|темп|テンポ|템포|速度)(?:[ :=]|is|of|at|around|about)*(?P<after>\d{2,3}(?:\.\d+)?)\b(?: ?bpm)?)"
    r"|--no\b|no\.? ?\d+\b(?! ?bpm)(?<!808)|\d+(?:\.\d+)?|[a-zßа-я]+|\n\s*\n|\n *[-*•]| - |\n|[^\s'’\"*-]"
)
_MINUS = re.compile(r"(\S |,)-$")  # at the start of a line it is a bullet
# A comma may continue a negated list; a break ends that, but not a list under a heading; a stop ends both.
_PUNCTUATION = {
    **dict.fromkeys(",、", "comma"),
    **dict.fromkeys([";", ":", "(", "[", " - ", "–", "—", "\n-"], "break"),
    **dict.fromkeys([".", "。", "!", "?", ")", "]", "|", "\n"], "stop"),
    "--no": "not heading",
}


class Wish(NamedTuple):
    text: str  # to show: the user's own words
    subject: str  # for the text encoder: without the negation, and with an artist's style in place of the name
    wanted: bool = True
    bpm: tuple[float, float] | None = None  # the slowest and the fastest tempo that it names


class Wishes(NamedTuple):
    parts: tuple[Wish, ...]
    wanted_text: str  # the prompt less its exclusions and tempi
    asks_for_loop: bool = False


class _Token(NamedTuple):
    role: str  # from wishes.txt or _PUNCTUATION; else "word" or "tempo"
    start: int
    end: int
    value: str = ""  # what stands for an artist, or what a word like "drumless" leaves out
    bpm: tuple[float, float] | None = None


def _key(words: list[str]) -> str:
    return "".join(word if word >= _FIRST_UNSPACED else f" {word}" for word in words).lstrip(" ")


@cache
def _roles() -> dict[str, list[str]]:
    roles: dict[str, list[str]] = {}
    for line in Path(__file__).with_name("wishes.txt").read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            role, phrases = line.split(" | ")
            for phrase in phrases.split(", "):
                roles.setdefault(phrase, []).append(role)
    return roles


def _fold(text: str) -> str:
    """Lower case, plain width and no accents, a character for a character, so that positions stay those of `text`."""
    return "".join(unicodedata.normalize("NFD" if c < _FIRST_UNSPACED else "NFKC", c).lower()[0] for c in text)


def _phrase(words: list[str]) -> tuple[str, int]:
    """The role of the longest known phrase that the words begin with, and its length. A heading takes its colon."""
    for length in range(min(len(words), _LONGEST_PHRASE), 0, -1):
        roles = _roles().get(_key(words[:length]), [])
        if words[length : length + 1] in ([":"], ["="]) and (heading := [r for r in roles if r.endswith("heading")]):
            return heading[0], length + 1
        if others := [role for role in roles if not role.endswith(("heading", "tail"))]:
            return others[0], length
    return "word", 1


def _tokens(prompt: str) -> Iterator[_Token]:
    folded, roles = _fold(prompt), _roles()
    matches = list(_WORD.finditer(folded))
    words, index = [match[0] for match in matches], 0
    while index < len(words):
        match, word = matches[index], words[index]
        role, length = _phrase(words[index : index + _LONGEST_PHRASE + 1])
        following, value, bpm = "".join(words[index + length : index + length + 1]), "", None
        stem = re.sub("(less|free|frei|los)$", "", word)
        goes_on = following.isalpha() and "tail" not in roles.get(following, ())
        if role == "not after" and word.isascii() and goes_on:  # as in "forbidden love"
            role, length = _PUNCTUATION.get(word, "word"), 1
        elif role == "take":
            role = "not" if "omissible" in roles.get(following, ()) else "word"
        elif role == "omissible" and _MINUS.search(folded, max(0, match.start() - 3), match.start()):
            role, value = "without", word
        elif match["tempo"]:
            tempi = [float(number) for number in match.group("low", "high", "after") if number]
            if min(tempi) >= _SLOWEST_BPM and max(tempi) <= _FASTEST_BPM:
                role, bpm = "tempo", (min(tempi), max(tempi))
        elif role.startswith(("as ", "without ")):
            role, value = role.split(" ", 1)
        elif stem != word and "omissible" in roles.get(stem, ()):
            role, value = "without", stem
        elif following in ("free", "less", "frei") and length == 1 and word.isalpha():
            if role == "omissible" or folded[match.end()] == "-":
                role, value, length = "without", word, 2
        elif role == "word":
            mark = "\n-" if word[0] == "\n" and word.strip() else "\n" if word[0] == "\n" else word
            role = _PUNCTUATION.get(mark, "word")
        yield _Token(role, match.start(), matches[index + length - 1].end(), value, bpm)
        index += length


class _Parser:
    def __init__(self, prompt: str) -> None:
        self.prompt = prompt
        self.parts: list[Wish] = []
        self.edits: list[tuple[int, int, str]] = []  # which turn the prompt into the wanted text
        self.phrase: list[_Token] = []  # the words since the last token that ended one
        self.negation = ""  # the words of the negation in force
        self.under_heading = self.asks_for_loop = False

    def _text(self, tokens: list[_Token]) -> str:
        return self.prompt[tokens[0].start : tokens[-1].end]

    def end_phrase(self, before: str = "", after: str = "", negated: bool = False) -> None:
        """`before` or `after` is a negation of this phrase alone. A `negated` one holds its own."""
        tokens, self.phrase = self.phrase, []
        before = before or self.negation
        negated = negated or bool(before or after)
        if not tokens:
            return
        artists = [(token.start, token.end, token.value) for token in tokens if token.role == "as"]
        self.edits += [(tokens[0].start, tokens[-1].end, "")] if negated else artists
        self.asks_for_loop |= not negated and any(token.role == "loop" for token in tokens)
        if any(token.role != "filler" for token in tokens):
            shown = before + " " * ("" < before < _FIRST_UNSPACED) + self._text(tokens) + after
            subject = _edited(self.prompt, artists, tokens[0].start, tokens[-1].end)
            self.parts.append(Wish(shown, subject, not negated))

    def negate_last_words(self, negation: _Token) -> None:
        """In Japanese and Korean that is the last word, with those that a particle meaning "and" joins to it."""
        tokens, first = self.phrase, len(self.phrase) - 1
        while first > 0:
            left, right = tokens[first - 1], tokens[first]
            last = self.prompt[left.end - 1]
            if last in "のな" or (left.end < right.start and last >= _FIRST_UNSPACED and last not in "과와나랑"):
                break
            first -= 1
        self.phrase = tokens[:first]
        self.end_phrase()
        self.phrase = tokens[first:]
        if tokens:
            self.end_phrase(after=self.prompt[tokens[-1].end : negation.end])

    def list_goes_on(self, tokens: list[_Token]) -> bool:
        """Whether a negation reaches past a comma: in "no drums, bass or vocals", but not in "no drums, warm piano"."""
        words = 0
        for token in tokens:
            if token.role == "or" or (token.role == "and" and words <= 1 and self.negation.lower() != "no"):
                return True
            words = 0 if token.role == "comma" else words + 1
            if token.role not in (*_CONTENT, "comma") or words > 2:
                break
        return False

    def tempo_wish(self, token: _Token) -> Wish:
        """Only a negation just before it counts: "no drums at 120 bpm" wants that tempo."""
        negated = bool(self.negation) and self.prompt[max(0, token.start - 40) : token.start].rstrip().endswith(
            self.negation
        )
        return Wish(f"{self.negation} " * negated + self._text([token]), "", not negated, token.bpm)

    def read(self) -> Wishes:
        tokens, next_word_negation = list(_tokens(self.prompt)), ""
        for index, token in enumerate(tokens):
            role, text = token.role, self._text([token])
            if role == "except":  # after a long description it says what else there is, not what to leave out
                is_double = self.negation or any(word.role == "name" for word in self.phrase)
                role = "want" if is_double or len(self.phrase) > _LONGEST_BEFORE_EXCEPT else "not"
            if role in _CONTENT:
                self.phrase.append(token)
                if role == "out" and len(self.phrase) > 2 and any(word.role == "verb" for word in self.phrase):
                    self.end_phrase(negated=True)  # "leave the drums out"
                elif next_word_negation:
                    self.end_phrase(before=next_word_negation)
                    next_word_negation = ""
                continue
            just_negated = self.negation and tokens[index - len(self.phrase) - 1].role == "not"
            if text.lower() == "with" and just_negated and all(word.role == "filler" for word in self.phrase):
                self.phrase = []  # "no songs with drums" negates the drums
                continue
            if role == "not after":
                self.negate_last_words(token)
            self.end_phrase()
            if role in ("not", "non", "not after", "not heading", "without", "tempo"):
                self.edits.append((token.start, token.end, ""))
            if role in ("without", "tempo"):
                self.parts.append(Wish(text, token.value, False) if token.value else self.tempo_wish(token))
            elif role == "non":
                next_word_negation = text
            elif role == "not":
                self.negation = text
            elif role == "not heading":
                self.negation, self.under_heading = "no", True
            elif role == "heading" or (role == "stop" and not (index and tokens[index - 1].role == "not heading")):
                self.negation, self.under_heading = "", False
            elif self.under_heading or role in ("and", "or"):
                continue
            elif not (role == "comma" and self.list_goes_on(tokens[index + 1 : index + _LONGEST_LIST])):
                self.negation = ""
        self.end_phrase()
        wanted = _edited(self.prompt, sorted(self.edits), 0, len(self.prompt))
        return Wishes(
            tuple(dict.fromkeys(self.parts)),
            wanted if any(p.wanted and not p.bpm for p in self.parts) else "",
            self.asks_for_loop,
        )


def _edited(text: str, edits: list[tuple[int, int, str]], start: int, end: int) -> str:
    """`text[start:end]` with each (from, to, replacement) applied."""
    pieces = []
    for first, last, replacement in edits:
        pieces += [text[start:first], replacement]
        start = last
    return "".join([*pieces, text[start:end]])


@lru_cache(256)
def read_wishes(prompt: str) -> Wishes:
    return _Parser(unicodedata.normalize("NFC", prompt)).read()
