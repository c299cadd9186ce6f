"""The second stage with the open teachers: put sounds and words in one space, on the frozen audio network.

Three things say what a text means. The lexicon gives its terms' meaning in traits. A ridge regression from the
sentence encoder, fitted on real prompts and on the lexicon, extends that to other words and to whole captions.
Real prompts are then drawn towards their own clips and away from others.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from tiny_eval.describe import PACES
from tiny_eval.export.corpus.scores import INSTRUMENTS
from tiny_eval.export.student.head import direction, meaning
from tiny_eval.export.student.hearing import TAG_EMBEDDING, TAGS, TEMPO_BINS, TRAITS
from tiny_eval.export.student.model import Student
from tiny_eval.export.student.text import build_tokenizer, padded_tokens
from tiny_eval.export.teachers.sentences import SentenceEncoder
from tiny_eval.export.training import lexicon
from tiny_eval.export.training.loop import fit

_SHOWN_FACETS = ("genre", "instrument", "mood")
_FACET_WEIGHTS = {"genre": 1.2, "style": 1.0, "instrument": 0.8, "voice": 1.0, "mood": 0.6, "tempo": 0.6}
_VOICE = TAGS + TAG_EMBEDDING + len(INSTRUMENTS)  # its index among the traits
_COMPOSED_PROMPTS = 30_000


@dataclass(frozen=True)
class Recipe:
    whitening: float = 0.3  # 0 leaves the commonest differences in charge; 0.5 makes all directions count alike
    ridge: float = 0.7
    encoder_share: float = 0.5  # of a caption's target; the lexicon gives the rest
    rare_word_weight: float = 0.5
    contrast: float = 0.05
    steps: int = 1500


def tag_names() -> list[str]:
    """Of the head's tag outputs; the first `learned_tags()` come from its `tags` layer."""
    shown = [f"{concept.facet}/{concept.names[0]}" for concept in lexicon.concepts() if concept.facet in _SHOWN_FACETS]
    return [*shown, "voice/female", "voice/present", *(f"bpm/{tempo:.1f}" for tempo in TEMPO_BINS)]


def learned_tags() -> int:
    return tag_names().index("voice/present")


def _tempo_trait(weights: np.ndarray) -> Tensor:
    return F.pad(torch.tensor(weights, dtype=torch.float32), (_VOICE + 1, 0))


def _concept_scorers(traits: Tensor, tags: list[str]) -> Tensor:
    """[concepts, TRAITS]: each row turns centred traits into a score of deviation 1."""
    identity, named = torch.eye(TRAITS), defaultdict(lambda: torch.zeros(TRAITS))
    for index, tag in enumerate(tags):
        named[tag.split("/")[1]] += identity[index]
    for index, instrument in enumerate([*INSTRUMENTS, "voice"], TAGS + TAG_EMBEDDING):
        named[f"@{instrument}"] = identity[index]
    for index, pace in enumerate(PACES):
        named[f"@{pace}"] = _tempo_trait(np.searchsorted(list(PACES.values()), TEMPO_BINS) == index)

    def standardised(scorer: Tensor) -> Tensor:
        return scorer / ((traits @ scorer).std() + 0.02)

    unit = {name: standardised(scorer) for name, scorer in named.items()}
    sums = (
        torch.stack([-unit[name[1:]] if name[0] == "-" else unit[name] for name in concept.traits]).sum(dim=0)
        for concept in lexicon.concepts()
    )
    return torch.stack([standardised(scorer) for scorer in sums])


def _fit_style(student: Student, traits: Tensor, recipe: Recipe) -> None:
    """Principal axes of the traits, partly whitened."""
    emphasis = torch.cat([torch.ones(TAGS + TAG_EMBEDDING), torch.full((len(INSTRUMENTS),), 5.0), torch.tensor([8.0])])
    # Neighbouring tempo bins are made alike, so that a near miss is near.
    nearness = torch.tensor(np.exp(-((np.log(TEMPO_BINS[:, None] / TEMPO_BINS) / 0.05) ** 2))).float()
    weighting = torch.block_diag(emphasis.diag(), 6 * nearness)
    variances, axes = torch.linalg.eigh(torch.cov((traits @ weighting).T))
    width = student.size.text_width
    projection = weighting @ axes[:, -width:] * variances[-width:].clamp(min=1e-4) ** -recipe.whitening
    projection /= ((traits - traits.mean(dim=0)) @ projection).norm(dim=1).mean()
    student.head.style.weight.data = projection.T.contiguous()
    student.head.style.bias.data = -traits.mean(dim=0) @ projection


def _fit_tags(student: Student, traits: Tensor, scorers: Tensor) -> None:
    """A tag's confidence passes a half where the clip stands a deviation above the corpus."""
    names = [concept.names[0] for concept in lexicon.concepts()]
    shown = scorers[[concept.facet in _SHOWN_FACETS for concept in lexicon.concepts()]]
    female = scorers[names.index("female")] - scorers[names.index("male")]
    sung = traits[traits[:, _VOICE] >= traits[:, _VOICE].quantile(0.8)]
    student.head.tags.weight.data = 2 * torch.cat([shown, female[None]])
    student.head.tags.bias.data = -2 * torch.cat([shown @ traits.mean(dim=0) + 1, (sung @ female).mean()[None]])


def _ridge(inputs: Tensor, targets: Tensor, strength: float) -> Tensor:
    return torch.linalg.solve(inputs.T @ inputs + strength * torch.eye(inputs.shape[1]), inputs.T @ targets)


def _vocabulary(room: int, texts: list[str], candidates: list[str], relevance: Tensor) -> list[str]:
    """The lexicon, the words of real prompts, the commonest words, then those that say most about sound."""
    terms = [term for concept in lexicon.concepts() for term in (*concept.names, *concept.translations)]
    grammar = [*lexicon.NEGATIONS_BEFORE, *lexicon.NEGATIONS_AFTER, *lexicon.FILLERS, *"or bpm tempo per minute".split()]
    fixed = [*terms, "beats per minute", *" ".join(grammar).split(), *",.;:!?、。", *map(str, lexicon.SPOKEN_TEMPI)]
    counts = Counter(word for text in texts for word in set(re.findall("[a-z]+", text.lower())))
    used = [word for word, count in counts.most_common(room // 3) if count > 1]
    telling = [candidates[index] for index in relevance.argsort(descending=True)]
    return list(dict.fromkeys([*fixed, *used, *candidates[: room // 5], *telling]))[: room - 1]


def teach_reading(
    student: Student, traits: Tensor, prompts: list[str], captions: list[str], tags: list[str], recipe: Recipe = Recipe()  # noqa: B008
) -> None:
    """`traits` [windows, TRAITS] come from real music, each with its prompt or "". `captions` have no audio."""
    centred, concepts, encoder = traits - traits.mean(dim=0), lexicon.concepts(), SentenceEncoder()
    scorers = _concept_scorers(centred, tags)
    _fit_style(student, traits, recipe)
    _fit_tags(student, traits, scorers)
    styles = direction(student.head.style(traits).detach())

    def typical_styles(scorers: Tensor) -> Tensor:
        return direction((centred @ scorers.T).T @ styles)

    concept_vectors = typical_styles(scorers) * torch.tensor([_FACET_WEIGHTS[c.facet] for c in concepts])[:, None]
    near_tempo = [np.exp(-((np.log(TEMPO_BINS / tempo) / 0.06) ** 2)) for tempo in lexicon.SPOKEN_TEMPI]
    tempo_vectors = 0.8 * typical_styles(torch.stack([_tempo_trait(weights) for weights in near_tempo]))
    windows_of = defaultdict(list)
    for index, prompt in enumerate(prompts):
        windows_of[prompt].append(index)
    real = [prompt for prompt in windows_of if prompt]
    real_styles = torch.cat([styles[:0], *(styles[windows_of[prompt]].mean(dim=0, keepdim=True) for prompt in real)])

    terms = [(name, index) for index, concept in enumerate(concepts) for name in concept.names]
    sentences = encoder([*real, *(f"{name} music" for name, _ in terms)])
    answers = torch.cat([real_styles, 0.5 * concept_vectors[[index for _, index in terms]]])
    centre = sentences.mean(dim=0)
    regression = _ridge(sentences - centre, answers - answers.mean(dim=0), recipe.ridge)
    texts = [*real, *captions]
    candidates = list(dict.fromkeys([*encoder.words(), *re.findall("[a-z]+", " ".join(texts).lower())]))
    word_vectors = encoder([f"{word} music" for word in candidates])
    word_vectors = (word_vectors - word_vectors.mean(dim=0)) @ regression
    relevance = word_vectors.norm(dim=1)
    student.tokenizer = build_tokenizer(_vocabulary(student.size.vocabulary, texts, candidates, relevance))

    # Most words say nothing about sound, so vectors shrink with the square of how little they stand out.
    word_vectors = direction(word_vectors) * recipe.rare_word_weight * (relevance / relevance.quantile(0.98)).clamp(max=1)[:, None] ** 2
    table, exact = student.text.meanings.weight.data, torch.zeros_like(student.text.meanings.weight)
    for word, vector in zip(candidates, word_vectors, strict=True):
        if (token := student.tokenizer.token_to_id(word)) is not None:
            table[token] = vector
    meant = [(term, concept_vectors[i]) for i, concept in enumerate(concepts) for term in (*concept.translations, *concept.names)]
    for term, vector in [*meant, *zip(map(str, lexicon.SPOKEN_TEMPI), tempo_vectors, strict=True)]:
        token = student.tokenizer.encode(term).ids[0]
        table[token] = exact[token] = vector

    text_tokens = padded_tokens(student.tokenizer, texts)[:, :96]
    # "no vocals" in a caption counts against vocals.
    negations = torch.tensor([student.tokenizer.token_to_id(word) for word in ("no", "without")])
    is_negation = torch.isin(text_tokens, negations)
    signs = 1 - 2.0 * (F.pad(is_negation, (1, -1)) | F.pad(is_negation, (2, -2)))
    by_lexicon = F.embedding_bag(text_tokens.clamp(min=0), exact, per_sample_weights=signs, mode="sum")
    by_encoder = direction((encoder(texts) - centre) @ regression) if texts else by_lexicon
    text_targets = 0.95 * direction(recipe.encoder_share * by_encoder + (1 - recipe.encoder_share) * direction(by_lexicon, 0.5))

    rng = np.random.default_rng(0)
    composed = [lexicon.compose(rng) for _ in range(min(_COMPOSED_PROMPTS, 64 * recipe.steps))]
    composed_tokens, sums = padded_tokens(student.tokenizer, [p.text for p in composed]), torch.zeros(len(composed), table.shape[1])
    for total, prompt in zip(sums, composed, strict=True):
        total += sum(sign * concept_vectors[index] for index, sign in prompt.concepts)
        total += tempo_vectors[prompt.tempo - lexicon.SPOKEN_TEMPI.start] if prompt.tempo else 0
    composed_targets = meaning(sums[:, None])

    def miss(tokens: Tensor, targets: Tensor, count: int, rng: Generator) -> Tensor:
        rows = rng.integers(len(tokens), size=count)
        return (meaning(student.text.batch(tokens[rows])) - targets[rows]).square().sum(dim=1).mean()

    def loss(rng: Generator) -> Tensor:
        total = miss(composed_tokens, composed_targets, 128, rng)
        if len(real) > 1:
            rows = rng.permutation(len(real))[:48]
            heard = styles[[rng.choice(windows_of[real[row]]) for row in rows]]
            logits = 10 * meaning(student.text.batch(text_tokens[rows])) @ heard.T
            total = total + miss(text_tokens, text_targets, 48, rng) + recipe.contrast * F.cross_entropy(logits, torch.arange(len(rows)))
        return total

    # Roles start from nothing and must move far; meanings start nearly right.
    fit("Training the text network", student.text, loss, recipe.steps, 1e-2, slow=student.text.meanings)
    with torch.no_grad():
        asked = meaning(student.text.batch(text_tokens[: len(real)] if len(real) > 1 else composed_tokens[:500]))
        sample = styles[:: 1 + len(styles) // 1000]
        # A mismatch then has an alignment of 0, give or take 1.
        student.head.alignment_weights.data = torch.tensor([1 / (sample @ asked.T).std(), 0.7 / (sample @ sample.T).std(), 1.0])
