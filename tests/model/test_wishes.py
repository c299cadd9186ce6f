"""Prompts as people write them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import TAKES
from tiny_eval import Clip, TinyEvalError
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.describe import describe
from tiny_eval.model.wishes import read_wishes

BAND, PIANO = TAKES / "band.mp3", TAKES / "piano.mp3"


@pytest.mark.parametrize(
    ("prompt", "wanted", "unwanted"),
    [
        ("calm piano, no drums", ["calm piano"], ["drums"]),
        ("No drums or bass", [], ["drums", "bass"]),
        ("without piano and drums", [], ["piano", "drums"]),
        ("anything but metal", [], ["metal"]),
        ("nothing but piano", ["nothing but piano"], []),
        ("piano, Exclude: metal, drums", ["piano"], ["metal", "drums"]),
        (
            "jazz\r\nNegative prompt: vocals, distorted guitar\r\nStyle: warm",
            ["jazz", "warm"],
            ["vocals", "distorted guitar"],
        ),
        ("jazz\nExclude:\n- vocals\n- drums\n\nwarm", ["jazz", "warm"], ["vocals", "drums"]),
        ("drumless jazz", ["jazz"], ["drum"]),
        ("vocal-free lo-fi, royalty-free, endless", ["lo-fi", "royalty-free", "endless"], ["vocal"]),
        ("piano; leave the drums out", ["piano"], ["leave the drums out"]),
        ("spaced out jazz, vocals removed", ["spaced out jazz"], ["vocals"]),
        ("no songs with drums, no bass with piano", ["piano"], ["drums", "bass"]),
        ("warm piano muted trumpet, can't stop dancing", ["warm piano muted trumpet", "can't stop dancing"], []),
        ("no instruments except piano", ["piano"], ["instruments"]),
        ("any genre except metal", ["any genre"], ["metal"]),
        ("piano forbidden love", ["piano forbidden love"], []),
        ("piano, drop the drums", ["piano"], ["drums"]),
        ("drop the bass, hold the last chord", ["drop the bass", "hold the last chord"], []),
        ("jazz -drums", ["jazz"], ["drums"]),
        ("jazz\n -drums", ["jazz", "drums"], []),
        ("Vocals: no", [], ["Vocals"]),
        ("vocals: no autotune", ["vocals"], ["autotune"]),
        ("Do NOT use: drums, bass", [], ["drums", "bass"]),
        ("drums not included please", [], ["drums"]),
        ("rock, free form", ["rock", "free form"], []),
        ("non-vocal piano", ["piano"], ["vocal"]),
        ("no drums, bass or vocals, warm piano", ["warm piano"], ["drums", "bass", "vocals"]),
        ("no drums, warm piano and strings", ["warm piano", "strings"], ["drums"]),
        ("no vocals, just piano", ["piano"], ["vocals"]),
        ("rock and roll with drum and bass", ["rock and roll", "drum and bass"], []),
        ("Symphony No. 5", ["Symphony No. 5"], []),
        ("like Daft Punk", ["like electronic house, disco"], []),
        ("música sin batería ni voz", ["música"], ["batería", "voz"]),
        ("piano, pas de batterie", ["piano"], ["batterie"]),
        ("Klavier ohne Schlagzeug und Gesang", ["Klavier"], ["Schlagzeug", "Gesang"]),
        ("джаз без барабанов и вокала", ["джаз"], ["барабанов", "вокала"]),
        ("没有鼓的钢琴曲", ["钢琴曲"], ["鼓"]),
        ("静かなピアノ、ドラムなし", ["静かなピアノ"], ["ドラム"]),
        ("잔잔한 피아노 드럼 없이", ["잔잔한 피아노"], ["드럼"]),
    ],
)
def test_a_prompt_falls_into_what_is_wanted_and_what_is_not(prompt, wanted, unwanted):
    parts = read_wishes(prompt).parts
    assert ([p.subject for p in parts if p.wanted], [p.subject for p in parts if not p.wanted]) == (wanted, unwanted)


@pytest.mark.parametrize(
    ("prompt", "bpm"),
    [
        ("house, 128BPM", (128, 128)),
        ("bpm: 90, 80s pop", (90, 90)),
        ("120-130 bpm", (120, 130)),
        ("no drums at 96.5 beats per minute", (96.5, 96.5)),
    ],
)
def test_a_tempo_is_read(prompt, bpm):
    assert [(part.bpm, part.wanted) for part in read_wishes(prompt).parts if part.bpm] == [(bpm, True)]


@given(
    st.text()
    | st.lists(
        st.sampled_from(["no ", "-", "free", ":", "\n", "なし", "Exclude", "less", ",", "İ", " or ", "99 bpm", "a"])
    ).map("".join)
)
@settings(max_examples=300)
def test_any_text_is_read_and_no_part_is_blank(prompt):
    assert all(part.text.strip() for part in read_wishes(prompt).parts)


@pytest.mark.parametrize(
    "prompt",
    [
        *("no drums", "without drums and synths", "anything but techno", "avoid drums", "drum-free", "drumless"),
        *("Exclude: drums, synthesizer", "Negative prompt: electronic", "I don't want any percussion", "sin batería"),
        *(
            "sem bateria",
            "sans batterie",
            "senza batteria",
            "ohne Schlagzeug",
            "без барабанов",
            "不要鼓",
            "ドラムなし",
            "드럼 없이",
        ),
    ],
)
def test_a_wish_to_leave_something_out_prefers_the_take_without_it(scorer, prompt):
    pair = scorer.compare(PIANO, BAND, prompt)
    assert (pair.a.warnings, pair.preferred_candidate) == ((), "A")
    assert pair.a.alignment > pair.b.alignment + 1


@pytest.fixture(scope="module")
def takes():
    bundle = Bundle.load("small")
    return bundle, [bundle.encode(Clip(path)) for path in sorted(TAKES.glob("*.mp3"))]


@given(st.data(), st.sampled_from(["no {}", "without {}", "anything but {}", "Exclude: {}", "sans {}"]))
@settings(max_examples=150)
def test_a_wish_and_its_negation_are_never_both_heard(takes, data, negation):
    bundle, encodings = takes
    words = [word for named in bundle.manifest.tag_words.values() for word in named.split(",")]
    subject = data.draw(st.sampled_from([*words, "bossa nova", "dubstep", "125 bpm", "drum and bass"]))
    encoding = data.draw(st.sampled_from(encodings))
    verdicts = [
        [part.verdict for part in describe(bundle, encoding, prompt=p).prompt_parts]
        for p in (subject, negation.format(subject))
    ]
    assert not all(verdict and set(verdict) == {"heard"} for verdict in verdicts), subject


def test_verdicts_follow_the_printed_tags(scorer):
    heard = scorer.describe(BAND, prompt="drums, no drums, female vocals, instrumental, 125 bpm, 170 bpm, qzxv")
    assert heard.instruments["drums"] > 0.5
    assert heard.voice["instrumental"] > 0.5
    assert [part.verdict for part in heard.prompt_parts] == [
        "heard",
        "missing",
        "missing",
        "heard",
        "heard",
        "missing",
        "unsure",
    ]


def test_a_long_prompt_is_read_to_its_end_and_a_huge_one_is_refused(scorer):
    opening = "classical " * 600
    assert scorer.score(BAND, opening + "techno " * 1200).alignment > scorer.score(BAND, opening).alignment + 1
    assert len(scorer.describe(BAND, prompt=", ".join(f"piano {n}" for n in range(40))).prompt_parts) == 40
    with pytest.raises(TinyEvalError, match="the limit is 100,000"):
        scorer.score(BAND, "piano " * 20_000)


def test_leaving_out_what_is_plainly_not_there_costs_nothing(scorer):
    plain, wished = (scorer.score(PIANO, prompt).score for prompt in ("calm piano", "calm piano, no drums"))
    assert wished == pytest.approx(plain, abs=0.2)
    assert wished > scorer.score(TAKES / "piano-detuned.mp3", "calm piano, no drums").score + 0.5
