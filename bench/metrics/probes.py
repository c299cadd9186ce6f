"""The score must fall under damage, and must not rise under changes that should not matter."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from tiny_eval.audio.front_end import FrontEnd
from tiny_eval.audio.samples import Samples
from tiny_eval.audio.windows import load_mono
from tiny_eval.batch.request import Request
from tiny_eval.bench import findings, stats
from tiny_eval.bench.datasets.examples import read_singles
from tiny_eval.bench.findings import Finding
from tiny_eval.bench.metrics.song_probes import song_findings
from tiny_eval.bench.metrics.voice_probes import voice_findings
from tiny_eval.bench.signals import damage, synth
from tiny_eval.bench.signals.damage import RATE
from tiny_eval.bench.stats import Estimate
from tiny_eval.clip import Clip
from tiny_eval.errors import TinyEvalError
from tiny_eval.io.terminal import say, track
from tiny_eval.model.bundle import Bundle, Context
from tiny_eval.model.session import Array
from tiny_eval.results import Score

_SOURCE_RATE = 44_100
_SECONDS = 30
_STRENGTHS = {"mild": 0.1, "medium": 0.5, "severe": 0.9}
_LADDERS = ("noise", "clipping", "lost_bandwidth")
_MAX_RISE = 0.05  # in deviations of the score
_MAX_MOVE = 0.15
_MIN_WINS = 0.9
_MIN_SHARE_ABOVE_NON_MUSIC = 0.97


def _array(samples: Samples, rate: int = _SOURCE_RATE) -> Clip:
    return Clip(samples, rate)


def _encoded(codec: str, bit_rate: int, rate: int = _SOURCE_RATE) -> Callable[[Samples], Clip]:
    def change(samples: Samples) -> Clip:
        stereo = np.stack([soxr.resample(samples, _SOURCE_RATE, rate)] * 2) / max(1, 1.1 * np.abs(samples).max())
        return Clip(damage.encode(stereo.astype(np.float32), rate, codec, bit_rate))

    return change


# These leave the sound as it was, so the score must not move either way.
_SAME_SOUND: dict[str, Callable[[Samples], Clip]] = {
    "gain -20 dB": lambda samples: _array(samples * 0.1),
    "gain +6 dB": lambda samples: _array(samples * 2),
    "inverted polarity": lambda samples: _array(-samples),
    "dual mono": lambda samples: _array(np.stack([samples, samples])),
    "left = -right": lambda samples: _array(np.stack([samples, -samples])),
    "at 24 kHz": lambda samples: _array(soxr.resample(samples, _SOURCE_RATE, 24_000), 24_000),
    "at 48 kHz": lambda samples: _array(soxr.resample(samples, _SOURCE_RATE, 48_000), 48_000),
    "MP3 at 192 kbit/s": _encoded("mp3", 192_000),
    "Opus at 160 kbit/s": _encoded("opus", 160_000, 48_000),
    "1.2 s of silence before": lambda samples: _array(np.pad(samples, (int(1.2 * _SOURCE_RATE), 0))),
    "1.5 s of silence after": lambda samples: _array(np.pad(samples, (0, int(1.5 * _SOURCE_RATE)))),
}
_NO_BETTER: dict[str, Callable[[Samples], Clip]] = {
    "10 s of silence after": lambda samples: _array(np.pad(samples, (0, 10 * _SOURCE_RATE))),
    "played twice": lambda samples: _array(np.tile(samples, 2)),
    "a 2 s loop of it": lambda samples: _array(
        np.resize(samples[len(samples) // 3 :][: 2 * _SOURCE_RATE], len(samples))
    ),
}


def non_music() -> dict[str, Samples]:
    rng, times = np.random.default_rng(0), np.arange(10 * RATE) / RATE
    sounds: dict[str, Array] = {
        "zeros": 0 * times,
        "a constant": 0.2 + 0 * times,
        "16-bit dither": rng.integers(-1, 2, len(times)) / 2**15,
    }
    sounds |= {f"a {hertz} Hz sine": 0.3 * np.sin(2 * np.pi * hertz * times) for hertz in (110, 440, 3000)}
    for name, slope in {"white": 0.0, "pink": 0.5, "brown": 1.0}.items():
        sounds[f"{name} noise"] = damage.at_level(damage.coloured_noise(len(times), slope, rng), 0.1)
    return {name: samples.astype(np.float32) for name, samples in sounds.items()}


@dataclass
class _Measurements:
    clean: list[Score]
    shifts: dict[str, list[float]]  # of the score, from each clip's own
    with_other_prompt: list[float]  # how far alignment falls


def _measure(bundle: Bundle, requests: Sequence[Request]) -> tuple[_Measurements, list[str]]:
    found, errors = _Measurements([], defaultdict(list), []), []
    for index, request in enumerate(track(requests, "Probing", len(requests))):
        context, rng = Context(request.prompt), np.random.default_rng(index)
        try:
            samples = load_mono(request.clips[0], FrontEnd(sample_rate=_SOURCE_RATE, max_seconds=_SECONDS))
            if len(samples) < _SOURCE_RATE or not (encoding := bundle.encode(_array(samples))).frames:
                raise TinyEvalError(f"{request.clips[0].name}: is silent or shorter than a second")
        except TinyEvalError as error:
            errors.append(str(error))
            continue
        found.clean.append(clean := bundle.score_encoding(encoding, context))
        for name, change in (_SAME_SOUND | _NO_BETTER).items():
            found.shifts[name].append(
                bundle.score_encoding(bundle.encode(change(samples)), context).score - clean.score
            )
        excerpt = soxr.resample(samples, _SOURCE_RATE, RATE)[round(encoding.spans[0][0] * RATE) :][: 10 * RATE]
        intact = bundle.score_encoding(bundle.encode(_array(excerpt, RATE)), context).score
        for kind in damage.DAMAGE:
            for label, strength in _STRENGTHS.items() if kind in _LADDERS else [("", rng.random())]:
                harmed = bundle.encode(_array(damage.damaged(excerpt, kind, strength, rng), RATE))
                found.shifts[f"{kind} {label}".strip()].append(bundle.score_encoding(harmed, context).score - intact)
        other = requests[(index + len(requests) // 2) % len(requests)].prompt
        if request.prompt and other not in ("", request.prompt):
            found.with_other_prompt.append(clean.alignment - bundle.score_encoding(encoding, Context(other)).alignment)
    return found, errors


def _deviation(bundle: Bundle, scores: Sequence[float]) -> float:
    """Of these clips' scores; a handful has no telling spread, so then of the model's reference clips."""
    percentiles = bundle.manifest.calibration.percentiles
    if len(scores) < 30 and percentiles:
        return (percentiles["75"] - percentiles["25"]) / 1.349
    return float(np.std(scores)) or 1.0


def _findings(bundle: Bundle, measured: _Measurements) -> Iterator[Finding]:
    def finding(section: str, name: str, estimate: Estimate, holds: bool, detail: str = "") -> Finding:
        return Finding(
            section, name.replace("_", " "), estimate, ("ok" if holds else "FAILS") + (f"; {detail}" if detail else "")
        )

    scores = np.array([score.score for score in measured.clean])
    deviation = _deviation(bundle, scores.tolist())
    for name, values in measured.shifts.items():
        shifts = np.array(values) / deviation
        if name in _SAME_SOUND or name in _NO_BETTER:
            moved = np.abs(shifts).mean()
            holds = shifts.mean() < _MAX_RISE and (moved < _MAX_MOVE or name in _NO_BETTER)
            yield finding(
                "Must not rise: the mean change, in deviations",
                name,
                stats.mean(shifts),
                holds,
                f"mean size {moved:.3f}",
            )
        else:
            detail = f"mean change {shifts.mean():.2f}" + "; never trained on" * (name in damage.UNSEEN_DAMAGE)
            yield finding(
                "Must fall: how often it does", name, stats.mean(shifts < 0), (shifts < 0).mean() >= _MIN_WINS, detail
            )
    for name, samples in non_music().items():
        score = bundle.score_encoding(bundle.encode(_array(samples, RATE)), Context()).score
        share = float((scores > score).mean())
        yield finding(
            "Not music: the share of clips that beat it",
            name,
            Estimate(share, len(scores)),
            share >= _MIN_SHARE_ABOVE_NON_MUSIC,
            f"score {score:.2f}",
        )
    if measured.with_other_prompt:
        wins = stats.mean(np.array(measured.with_other_prompt) > 0)
        yield finding("Prompts and sides", "its own prompt beats another's", wins, (wins.value or 0) > 0.5)
    pairs = list(zip(measured.clean, measured.clean[::-1], strict=True))
    swapped = max(
        abs(bundle.compare(a, b).preference_score + bundle.compare(b, a).preference_score - 1) for a, b in pairs
    )
    yield finding("Prompts and sides", "largest error of P(A) + P(B) = 1", Estimate(swapped, len(pairs)), swapped == 0)
    itself = max(abs(bundle.compare(a, a).preference_score - 0.5) for a, _ in pairs)
    yield finding("Prompts and sides", "largest error of A against A = 0.5", Estimate(itself, len(pairs)), itself == 0)


def run(
    data: Sequence[Path],
    root: Path | None,
    limit: int,
    bundle: Bundle,
    out: Path,
    columns: Mapping[str, str] | None = None,
) -> int:
    findings.check_targets(out, ["probes.json"], data)
    given = [request for path in data for request in read_singles(path, root, columns)]
    unreadable = [request.error for request in given if not isinstance(request, Request)]
    requests = [request for request in given if isinstance(request, Request)]
    if not data:
        requests = [
            Request(seed, (Clip(synth.song(seed, 12, _SOURCE_RATE), _SOURCE_RATE),), synth.PROMPTS[seed % 2])
            for seed in range(4)
        ]
    chosen = np.linspace(0, len(requests) - 1, min(limit, len(requests))).astype(int)
    probed = [requests[index] for index in chosen]
    measured, errors = _measure(bundle, probed)
    errors += unreadable
    if not measured.clean:
        raise TinyEvalError(f"no clip could be probed; {errors[0]}")
    found = [*_findings(bundle, measured), *song_findings(bundle, [request.clips[0] for request in probed])]
    found += voice_findings(bundle, probed)
    found.append(Finding("Rows", "could not be probed", Estimate(None, len(errors)), "".join(errors[:1])))
    findings.show(found)
    findings.save_json(out / "probes.json", found, model=bundle.manifest.label, errors=errors)
    say(f"Probed {len(measured.clean)} of {len(requests)} clips. Wrote {out / 'probes.json'}.")
    return 1 if errors else 0
