"""The space in which sounds and words meet: principal axes of what the student hears, and the lexicon's place in it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional as F

from tiny_eval.export.corpus.scores import INSTRUMENTS
from tiny_eval.export.student.attributes import TAG_EMBEDDING, TAGS, TEMPO_BINS, TRAITS
from tiny_eval.export.student.head import Head, normalize
from tiny_eval.export.student.text_encoder import build_tokenizer, padded_tokens
from tiny_eval.export.teachers import musicnn
from tiny_eval.export.training import lexicon
from tiny_eval.model.session import Array
from tiny_eval.model.tempo import PACES
from tiny_eval.model.wishes import read_wishes

_SHOWN_FACETS = ("genre", "instrument", "mood")
_FACET_WEIGHTS = {"genre": 1.2, "style": 1.0, "instrument": 0.8, "voice": 1.0, "mood": 0.6, "tempo": 0.6}
_TEMPO_WEIGHT = 0.8
_WHITENING = 0.35  # 0 leaves the commonest differences in charge; 0.5 makes all directions count alike
_EMPHASIS = {"tags": 1.0, "embedding": 2.0, "instruments": 2.0, "voice": 8.0, "tempo": 10.0}
_LEAST_DEVIATION = 0.1  # or an instrument that real music seldom triggers would count without bound
_VOICE = TAGS + TAG_EMBEDDING + len(INSTRUMENTS)  # its index among the traits
# How the lexicon's idea of a concept is corrected by the clips whose prompts name it.
_REPEAT_DISCOUNT = 0.8  # n windows with one prompt count as n to the power of 1 less this
_CONCEPT_RIDGE, _CONCEPT_GAIN = 6.0, 2.1
_USUAL_FIT = 0.4  # about the cosine between a prompt's concepts and its own clip
_TAG_STRENGTH = {"genre": 0.4, "mood": 0.2}  # the inverse of the penalty
_LEXICON_TRUST = 5.0  # the lexicon's score is scaled by this, so that the penalty spares it
_FEWEST_EXAMPLES = 3


@dataclass(frozen=True)
class StyleSpace:
    styles: Tensor  # [windows, width], unit vectors
    concepts: Tensor  # [len(lexicon.concepts()), width]: towards the music that has each
    tempi: Tensor  # [len(lexicon.SPOKEN_TEMPI), width]


def tag_names() -> list[str]:
    """Of the head's tag outputs; the first `learned_tags()` come from its `tags` layer."""
    shown = [f"{c.facet}/{c.names[0]}" for c in lexicon.concepts() if c.facet in _SHOWN_FACETS]
    return [*shown, "voice/female", "voice/present", *(f"bpm/{tempo:.1f}" for tempo in TEMPO_BINS)]


def learned_tags() -> int:
    return tag_names().index("voice/present")


def _nearness(tempi: Array) -> Tensor:
    """[len(tempi), TEMPO_BINS]: a near miss is near."""
    return torch.tensor(np.exp(-((np.log(tempi[:, None] / TEMPO_BINS) / 0.055) ** 2))).float()


def _as_traits(tempo_weights: Tensor) -> Tensor:
    return F.pad(tempo_weights, (_VOICE + 1, 0))


def _concept_scorers(traits: Tensor) -> Tensor:
    """[concepts, TRAITS]: each row turns the traits into a score of deviation 1."""
    identity = torch.eye(TRAITS)
    named: dict[str, Tensor] = {}
    for index, name in enumerate(tag.split("/")[1] for tag in musicnn.TAGS):
        named[name] = named.get(name, 0) + identity[index]  # both taggers know some of them
    for index, name in enumerate([*INSTRUMENTS, "voice"], TAGS + TAG_EMBEDDING):
        named[f"@{name}"] = identity[index]
    for index, name in enumerate(PACES):
        named[f"@{name}"] = _as_traits(torch.tensor(np.searchsorted(list(PACES.values()), TEMPO_BINS) == index).float())

    def standardised(scorer: Tensor) -> Tensor:
        return scorer / ((traits @ scorer).std() + _LEAST_DEVIATION)

    unit = {name: standardised(scorer) for name, scorer in named.items()}
    unit |= {f"-{name}": -scorer for name, scorer in unit.items()}
    sums = (torch.stack([unit[name] for name in concept.traits]).sum(dim=0) for concept in lexicon.concepts())
    return torch.stack([standardised(scorer) for scorer in sums])


def _fit_axes(head: Head, traits: Tensor) -> None:
    sizes = {"tags": TAGS, "embedding": TAG_EMBEDDING, "instruments": len(INSTRUMENTS), "voice": 1}
    blocks = [_EMPHASIS[name] * torch.eye(size) for name, size in sizes.items()]
    weighting = torch.block_diag(*blocks, _EMPHASIS["tempo"] * _nearness(TEMPO_BINS))
    # In fp32 this may not converge when there are fewer clips than traits.
    variances, axes = (part.float() for part in torch.linalg.eigh(torch.cov((traits @ weighting).double().T)))
    width = head.style.out_features
    projection = weighting @ axes[:, -width:] * variances[-width:].clamp(min=1e-4) ** -_WHITENING
    projection /= ((traits - traits.mean(dim=0)) @ projection).norm(dim=1).mean()
    head.style.weight.data = projection.T.contiguous()
    head.style.bias.data = -traits.mean(dim=0) @ projection


def _fit_tags(head: Head, traits: Tensor, scorers: Tensor) -> None:
    """A tag's confidence passes a half where the clip stands a deviation above the corpus."""
    names = [concept.names[0] for concept in lexicon.concepts()]
    shown = scorers[[concept.facet in _SHOWN_FACETS for concept in lexicon.concepts()]]
    female = scorers[names.index("female")] - scorers[names.index("male")]
    sung = traits[traits[:, _VOICE] >= traits[:, _VOICE].quantile(0.8)]
    head.tags.weight.data = 2 * torch.cat([shown, female[None]])
    head.tags.bias.data = -2 * torch.cat([shown @ traits.mean(dim=0) + 1, (sung @ female).mean()[None]])


def _named_concepts(prompts: list[str]) -> Tensor:
    """[prompts, concepts]: 1 where the prompt asks for it."""
    concepts = lexicon.concepts()
    concept_of = {term: index for index, c in enumerate(concepts) for term in (*c.translations, *c.names)}
    tokenizer = build_tokenizer(concept_of)
    columns = torch.full((tokenizer.get_vocab_size() + 1,), len(concepts))  # the last is for padding
    for term, index in concept_of.items():
        columns[tokenizer.encode(term).ids[0]] = index
    tokens = padded_tokens(tokenizer, [read_wishes(prompt).wanted_text for prompt in prompts])
    return torch.zeros(len(prompts), len(concepts) + 1).scatter_(1, columns[tokens], 1.0)[:, :-1]


def _correct_tags(head: Head, traits: Tensor, scorers: Tensor, named: Tensor, weights: Tensor) -> None:
    """Of the prompts that name some genre or mood, which name this one? A logistic regression, led by the lexicon."""
    concepts, centre = lexicon.concepts(), traits.mean(dim=0)
    shown = [index for index, concept in enumerate(concepts) if concept.facet in _SHOWN_FACETS]
    for row, index in enumerate(shown):
        facet = concepts[index].facet
        known = named[:, [concept.facet == facet for concept in concepts]].any(dim=1)
        labels = named[known, index]
        if facet not in _TAG_STRENGTH or min(labels.sum(), (1 - labels).sum()) < _FEWEST_EXAMPLES:
            continue
        projection = torch.cat([_LEXICON_TRUST * scorers[index][None], head.style.weight.data])
        features = ((traits[known] - centre) @ projection.T).double()
        fitted = LogisticRegression(C=_TAG_STRENGTH[facet], max_iter=500).fit(features, labels, weights[known])
        head.tags.weight.data[row] = slopes = torch.tensor(fitted.coef_[0]).float() @ projection
        head.tags.bias.data[row] = fitted.intercept_[0] - slopes @ centre


def _corrected_concepts(concepts: Tensor, styles: Tensor, named: Tensor, weights: Tensor) -> Tensor:
    """A ridge regression from a prompt's concepts to what the lexicon leaves unexplained of its clip's style."""
    inputs = normalize(named, 0.5)
    inputs -= weights @ inputs / (weights.sum() + 1e-9)
    unexplained = styles - _USUAL_FIT * normalize(named @ concepts, 0.4)
    gram = (inputs.T * weights) @ inputs + _CONCEPT_RIDGE * torch.eye(inputs.shape[1])
    return concepts + _CONCEPT_GAIN * torch.linalg.solve(gram, (inputs.T * weights) @ unexplained)


@torch.no_grad()
def fit_style(head: Head, traits: Tensor, prompts: list[str]) -> StyleSpace:
    """Set the head's `style` and `tags` layers from the `traits` [windows, TRAITS] of real music.

    Each window has its prompt, or "".
    """
    scorers, named, repeats = _concept_scorers(traits), _named_concepts(prompts), Counter(prompts)
    weights = torch.tensor([bool(prompt) * repeats[prompt] ** -_REPEAT_DISCOUNT for prompt in prompts])
    _fit_axes(head, traits)
    _fit_tags(head, traits, scorers)
    _correct_tags(head, traits, scorers, named, weights)
    styles, centred = normalize(head.style(traits)), traits - traits.mean(dim=0)

    def typical_styles(scorers: Tensor) -> Tensor:
        return normalize(scorers @ centred.T @ styles)

    lengths = torch.tensor([[_FACET_WEIGHTS[concept.facet]] for concept in lexicon.concepts()])
    concepts = _corrected_concepts(lengths * typical_styles(scorers), styles, named, weights)
    tempi = typical_styles(_as_traits(_nearness(np.array(lexicon.SPOKEN_TEMPI))))
    return StyleSpace(styles, concepts, _TEMPO_WEIGHT * tempi)
