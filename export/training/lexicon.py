"""Read `lexicon.txt`, and compose prompts from it whose meaning is known exactly."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.random import Generator

NEGATIONS_BEFORE = (
    *("no", "no", "no", "without", "without", "without any", "not", "non", "there are no", "avoid"),
    *("sin", "sem", "sans", "pas de", "senza", "ohne", "kein", "keine", "без", "无", "無", "没有", "不要"),
)
NEGATIONS_AFTER = ("なし", "無し", "のない", "없는", "없이")
TEMPO_UNITS = ("{} bpm", "{} bpm", "{}bpm", "bpm {}", "bpm: {}", "{} beats per minute", "tempo {}", "tempo of {} bpm")
SPOKEN_TEMPI = range(50, 201)
# Words that say nothing about the sound, so that the model learns to pass over them.
FILLERS = (
    *"a,the,song,music,track,piece,with,and,featuring,that has,make me,generate,please,in the style of,very,some".split(
        ","
    ),
    *"una,un,cancion,musica,con,y,de,uma,com,e,une,chanson,musique,avec,et,canzone,ein,eine,lied,musik,mit,und".split(
        ","
    ),
    *"песня,музыка,с,и,一首,的,音乐,歌曲,歌,风格,和,曲,音楽,の,な,と,노래,음악,곡".split(","),
)


@dataclass(frozen=True)
class Concept:
    facet: str
    names: tuple[str, ...]
    traits: tuple[str, ...]
    translations: tuple[str, ...]


@dataclass(frozen=True)
class ComposedPrompt:
    text: str
    concepts: list[tuple[int, int]]  # (index in `concepts()`, 1 if wanted or -1 if not)
    tempo: int | None


@cache
def concepts() -> list[Concept]:
    lines = Path(__file__).with_name("lexicon.txt").read_text(encoding="utf-8").splitlines()
    rows = [line.split("|") for line in lines if not line.startswith("#")]
    return [
        Concept(row[0].strip(), *(tuple(filter(None, map(str.strip, c.split(",")))) for c in row[1:])) for row in rows
    ]


def compose(rng: Generator, english_share: float = 0.6) -> ComposedPrompt:
    def any_of(choices: tuple[str, ...]) -> str:
        return choices[rng.integers(len(choices))]

    def word(concept: Concept) -> str:
        text = any_of(concept.names if english or not concept.translations else concept.translations)
        return text + any_of(("", "ая", "ый", "ой", "а")) if re.fullmatch("[а-я]{5,}", text) else text

    english, phrases, meant = rng.random() < english_share, [], []
    vocals = next(index for index, concept in enumerate(concepts()) if concept.names[0] == "vocals")
    for _ in range(rng.choice([0, 1, 1, 2, 2, 3, 3, 4, 6])):
        negated = rng.random() < 0.2
        index = vocals if negated and rng.random() < 0.3 else int(rng.integers(len(concepts())))
        phrase = word(concepts()[index])
        meant.append((index, -1 if negated else 1))
        if negated and not english and rng.random() < 0.25:
            phrase = f"{phrase} {any_of(NEGATIONS_AFTER)},"
        elif negated:
            if english and rng.random() < 0.2:
                meant.append((int(rng.integers(len(concepts()))), -1))
                phrase += " or " + word(concepts()[meant[-1][0]])
            phrase = f", {any_of(NEGATIONS_BEFORE[:10] if english else NEGATIONS_BEFORE[10:])} {phrase},"
        phrases.append(phrase.lstrip(",") if english and rng.random() < 0.5 else phrase)
    tempo = int(rng.choice(SPOKEN_TEMPI)) if rng.random() < 0.25 else None
    if tempo:
        phrases.append(any_of(TEMPO_UNITS).format(tempo))
    elif rng.random() < 0.08:
        phrases.append(f"{rng.choice(SPOKEN_TEMPI)} {any_of(('seconds', 'years', 'people', 'bars'))}")
    phrases += [any_of(FILLERS[:16] if english else FILLERS[16:]) for _ in range(rng.integers(not phrases, 4))]
    text = any_of((" ", ", ")).join(phrases[index] for index in np.argsort(rng.random(len(phrases))))
    return ComposedPrompt(re.sub(r"(,\s*)+", ", ", text).strip(", "), meant, tempo)
