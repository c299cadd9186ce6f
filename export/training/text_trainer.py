"""Train the text encoder to place words in the space of audio styles.

The lexicon, corrected by real prompts, gives its own terms' meaning. A ridge regression from the sentence encoder,
fitted on those terms, extends that to other words and to whole captions. Fitting whole prompts to their own clips
would learn the training pages by heart, and do worse on others.
"""

import re
from collections import Counter

import numpy as np
import torch
from numpy.random import Generator
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

from tiny_eval.export.student.head import USUAL_PROMPTS, Head, normalize, pool_tokens
from tiny_eval.export.student.model import Student
from tiny_eval.export.student.text_encoder import TextEncoder, build_tokenizer, padded_tokens
from tiny_eval.export.teachers.sentence_encoder import SentenceEncoder
from tiny_eval.export.trainer import fit
from tiny_eval.export.training import lexicon
from tiny_eval.export.training.style import StyleSpace, fit_style

_RIDGE = 2.0
_ENCODER_SHARE = 0.45  # of a caption's target; the lexicon gives the rest
_RARE_WORD_WEIGHT = 0.6
_COMPOSED_PROMPTS = 30_000
_LONGEST_CAPTION = 96  # tokens
_FEWEST_STEPS, _MOST_STEPS = 300, 1500


class _SentenceRegression:
    """The sentence encoder, with a regression from its vectors to styles."""

    def __init__(self, space: StyleSpace) -> None:
        self.encoder = SentenceEncoder()
        known: dict[str, Tensor] = {}
        for concept, vector in zip(lexicon.concepts(), space.concepts, strict=True):
            known |= {f"{name} music": vector for name in concept.names}
        sentences, answers = self.encoder(list(known)), torch.stack(list(known.values()))
        self._centre = sentences.mean(dim=0)
        inputs = sentences - self._centre
        self._regression = torch.linalg.solve(
            inputs.T @ inputs + _RIDGE * torch.eye(inputs.shape[1]), inputs.T @ answers
        )

    def texts(self, texts: list[str]) -> Tensor:
        return normalize((self.encoder(texts) - self._centre) @ self._regression)

    def words(self, words: list[str]) -> Tensor:
        """Most words say nothing about sound, so a vector shrinks fast with how little its word adds to "music"."""
        vectors = (self.encoder([f"{word} music" for word in words]) - self.encoder(["music"])) @ self._regression
        relevance = vectors.norm(dim=1, keepdim=True)
        return _RARE_WORD_WEIGHT * normalize(vectors) * (relevance / relevance.quantile(0.98)).clamp(max=1) ** 2.5


def _vocabulary(room: int, texts: list[str], candidates: list[str], relevance: Tensor) -> list[str]:
    """The lexicon, the words of real prompts, the commonest words, then those that say most about sound."""
    terms = [term for concept in lexicon.concepts() for term in (*concept.names, *concept.translations)]
    grammar = " ".join([*lexicon.NEGATIONS_BEFORE, *lexicon.NEGATIONS_AFTER, *lexicon.FILLERS, "or bpm tempo"]).split()
    fixed = [*terms, "beats per minute", *grammar, *",.;:!?、。", *map(str, lexicon.SPOKEN_TEMPI)]
    counts = Counter(word for text in texts for word in dict.fromkeys(re.findall("[a-z]+", text.lower())))
    used = [word for word, count in counts.most_common(room // 3) if count > 1]
    telling = [candidates[index] for index in relevance.argsort(descending=True, stable=True)]
    return list(dict.fromkeys([*fixed, *used, *candidates[: room // 5], *telling]))[: room - 1]


def _start_table(student: Student, space: StyleSpace, regression: _SentenceRegression, texts: list[str]) -> Tensor:
    """Choose the vocabulary and give each word its first meaning. Returns a table of the lexicon's meanings alone."""
    candidates = list(dict.fromkeys([*regression.encoder.words(), *re.findall("[a-z]+", " ".join(texts).lower())]))
    guesses = regression.words(candidates)
    student.tokenizer = build_tokenizer(_vocabulary(student.size.vocabulary, texts, candidates, guesses.norm(dim=1)))
    table, exact = student.text.meanings.weight.data, torch.zeros_like(student.text.meanings.weight)
    for word, vector in zip(candidates, guesses, strict=True):
        if (token := student.tokenizer.token_to_id(word)) is not None:
            table[token] = vector
    meant = dict(zip(map(str, lexicon.SPOKEN_TEMPI), space.tempi, strict=True))
    for concept, vector in zip(lexicon.concepts(), space.concepts, strict=True):
        meant |= dict.fromkeys((*concept.translations, *concept.names), vector)
    for term, vector in meant.items():
        token = student.tokenizer.encode(term).ids[0]
        table[token] = exact[token] = vector
    return exact


def _by_lexicon(tokenizer: Tokenizer, tokens: Tensor, exact: Tensor) -> Tensor:
    """The sum of each text's lexicon terms, where "no vocals" counts against vocals."""
    is_negation = torch.isin(tokens, torch.tensor([tokenizer.token_to_id(word) for word in ("no", "without")]))
    signs = 1 - 2.0 * (F.pad(is_negation, (1, -1)) | F.pad(is_negation, (2, -2)))
    return normalize(F.embedding_bag(tokens.clamp(min=0), exact, per_sample_weights=signs, mode="sum"), 0.5)


def _composed(tokenizer: Tokenizer, space: StyleSpace) -> tuple[Tensor, Tensor]:
    """Tokens and exact meanings of made-up prompts, which teach negation, tempo and the other languages."""
    rng = np.random.default_rng(0)
    prompts = [lexicon.compose(rng) for _ in range(_COMPOSED_PROMPTS)]
    amounts = np.zeros((len(prompts), len(space.concepts) + len(space.tempi)), np.float32)
    for row, prompt in zip(amounts, prompts, strict=True):
        for index, sign in prompt.concepts:
            row[index] += sign
        if prompt.tempo:
            row[len(space.concepts) + lexicon.SPOKEN_TEMPI.index(prompt.tempo)] = 1
    sums = torch.from_numpy(amounts) @ torch.cat([space.concepts, space.tempi])
    return padded_tokens(tokenizer, [prompt.text for prompt in prompts]), pool_tokens(sums[:, None])


def train_text_encoder(student: Student, traits: Tensor, prompts: list[str], captions: list[str]) -> None:
    """`traits` [windows, TRAITS] come from real music, each with its prompt or "". `captions` have no audio."""
    student.text = TextEncoder(student.size.vocabulary, student.size.text_width)
    space, distinct = fit_style(student.head, traits, prompts), list(dict.fromkeys(filter(None, prompts)))
    regression, steps = _SentenceRegression(space), min(max(len(traits) // 3, _FEWEST_STEPS), _MOST_STEPS)
    texts = [*distinct, *captions, *(", ".join(concept.names[:2]) for concept in lexicon.concepts())]
    exact = _start_table(student, space, regression, texts)
    tokens = padded_tokens(student.tokenizer, texts)[:, :_LONGEST_CAPTION]
    blend = _ENCODER_SHARE * regression.texts(texts) + (1 - _ENCODER_SHARE) * _by_lexicon(
        student.tokenizer, tokens, exact
    )
    real, composed = (tokens, 0.95 * normalize(blend)), _composed(student.tokenizer, space)

    def miss(tokens: Tensor, targets: Tensor, count: int, rng: Generator) -> Tensor:
        rows = rng.integers(len(tokens), size=count)
        return (pool_tokens(student.text.batch(tokens[rows])) - targets[rows]).square().sum(dim=1).mean()

    def loss(rng: Generator) -> Tensor:
        return miss(*composed, 128, rng) + miss(*real, 64, rng)

    # A genre's name keeps its meaning. Captions would draw it towards the words that it often stands beside.
    genres = [term for c in lexicon.concepts() if c.facet == "genre" for term in (*c.names, *c.translations)]
    fixed = padded_tokens(student.tokenizer, genres)[:, 0]
    hook = student.text.meanings.weight.register_hook(lambda gradient: gradient.index_fill(0, fixed, 0))
    # Roles start from nothing and must move far; meanings start nearly right.
    fit("Training the text encoder", student.text, loss, steps, 1e-2, slow=student.text.meanings, slow_share=0.07)
    hook.remove()
    with torch.no_grad():
        # Half of the usual prompts are real ones, however many captions there are.
        spreads = (torch.linspace(0, max(count, 1) - 1, USUAL_PROMPTS // 2) for count in (len(distinct), len(tokens)))
        usual = pool_tokens(student.text.batch(tokens[torch.cat(list(spreads)).long()]))
        _scale_alignment(student.head, usual, space.styles[:: 1 + len(space.styles) // 1000])


def _scale_alignment(head: Head, prompts: Tensor, styles: Tensor) -> None:
    """A mismatched prompt then has an alignment of 0, give or take 1."""
    head.usual_prompts = prompts
    head.usual_hubness.zero_()
    hubness = head.hubness(styles)
    head.usual_hubness.fill_(hubness.mean())
    mismatched = styles @ prompts.T - hubness[:, None]
    head.alignment_weights.data = torch.tensor([1 / mismatched.std(), 0.7 / (styles @ styles.T).std(), 1.0])
