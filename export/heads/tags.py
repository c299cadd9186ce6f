"""Train the instrument tagger, and calibrate every tag on predictions for recordings that it did not learn from."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy import special
from torch import Tensor
from torch.nn import functional as F

from tiny_eval.bench.datasets.annotations import with_families
from tiny_eval.export.heads.dataset import Track
from tiny_eval.export.heads.folds import FOLDS, folds
from tiny_eval.export.heads.tag_calibration import calibrate_tags
from tiny_eval.export.heads.tag_labels import TagLabeller
from tiny_eval.export.student.ensemble import joined_weights
from tiny_eval.export.student.tagger import Tagger
from tiny_eval.export.trainer import fit
from tiny_eval.model.bundle import Bundle
from tiny_eval.model.manifest import TagCalibration
from tiny_eval.model.session import Array
from tiny_eval.model.tags import FAMILIES

_CLIPS_PER_BATCH = 128
_WINDOWS_PER_CLIP = 2
_STEPS = 900
_INPUT_NOISE = 0.8  # in deviations of each input
_WEIGHT_DECAY = 6e-3
_SOLO_DISCOUNT = 0.5  # rendered solos are many, and should not crowd the mixes out of a batch
_INPUTS_PER_HIDDEN_UNIT = 12
_CALIBRATION_WEIGHTS = 0.25, 0.05  # of recordings and of renders, times their weights in training


@dataclass(frozen=True)
class TrainedTags:
    tagger: Tagger
    tagger_tags: list[str]
    calibration: dict[str, TagCalibration]


def _covers(names: list[str]) -> Tensor:
    """[instruments, tags]. A string section is an instrument as well as a family."""
    instruments = [name for name in names if name not in FAMILIES or name == "strings"]
    return torch.tensor([[name in with_families([instrument]) for name in names] for instrument in instruments]).float()


def _mean(networks: list[Tagger], centre: Tensor, spread: Tensor) -> Tagger:
    """One network that gives the mean of their logits, on features that are not standardised."""
    first, mean = networks[0], joined_weights(networks, "hidden", "output")
    for layer in ("hidden", "soloist"):
        mean[f"{layer}.weight"] /= spread
        mean[f"{layer}.bias"] -= mean[f"{layer}.weight"] @ centre
    tagger = Tagger(len(centre), len(networks) * first.hidden.out_features, first.covers)
    tagger.load_state_dict(mean)
    return tagger.requires_grad_(False)


def _train_tagger(
    tracks: list[Track], names: list[str], labels: Tensor, weights: Tensor, seed: int
) -> tuple[Tagger, Array]:
    """The mean of one network for each fold, and each track's output from the network that did not train on it."""
    encodings, covers = [item.encoding for item in tracks], _covers(names)
    features = torch.tensor(np.concatenate([np.hstack([np.concatenate(e.frames), e.summaries]) for e in encodings]))
    seconds = torch.tensor(np.concatenate([encoding.weights for encoding in encodings]))
    counts, fold_of = np.array([len(e.frames) for e in encodings]), folds([item.recording for item in tracks])
    centre, spread = features.mean(dim=0), features.std(dim=0) + 0.1 * features.std()
    features, firsts, width = (features - centre) / spread, np.cumsum(counts) - counts, features.shape[1]
    is_listed = weights.amax(dim=1, keepdim=True) >= 1
    soloists = ((labels[:, None] == covers).all(dim=2) & is_listed).float()  # [tracks, instruments]
    labels = torch.cat([labels, is_solo := soloists.sum(dim=1, keepdim=True)], dim=1)
    # A prompt may name one instrument of many, so only a list can say that a clip is a solo.
    weights = torch.cat(
        [weights, weights.amax(dim=1, keepdim=True) * (is_listed | (labels.sum(dim=1, keepdim=True) > 2))], dim=1
    )

    def train(known: Tensor) -> Tagger:
        network = Tagger(width, width // _INPUTS_PER_HIDDEN_UNIT, covers)
        network.output.bias.data = ((labels * known).sum(dim=0) / (known.sum(dim=0) + 1e-6)).logit(0.01)
        odds = known.amax(dim=1) * (1 - _SOLO_DISCOUNT * is_solo[:, 0]) + 1e-9

        def loss(rng: Generator) -> Tensor:
            clips = torch.multinomial(odds, _CLIPS_PER_BATCH, replacement=True).numpy()
            rows = firsts[clips, None] + rng.integers(counts[clips, None], size=(len(clips), _WINDOWS_PER_CLIP))
            noise = _INPUT_NOISE * 12**0.5 * (torch.rand(len(clips), 1, width) - 0.5)
            in_mix, soloist = network.logits(features[rows] + noise, seconds[rows])
            shares = known[clips] / (known[clips].amax(dim=1, keepdim=True) + 1e-9)
            error = F.binary_cross_entropy_with_logits(in_mix, labels[clips], shares, reduction="sum")
            error = error + F.cross_entropy(soloist, soloists[clips], reduction="sum")
            size = sum(layer.weight.square().sum() for layer in (network.hidden, network.output, network.soloist))
            return error / len(clips) + _WEIGHT_DECAY * size

        fit("Training the tagger", network, loss, min(_STEPS, len(tracks)), 4e-3)
        return network.requires_grad_(False)

    networks, held_out = [], np.zeros((len(tracks), len(names)))
    for fold in range(FOLDS):
        torch.manual_seed(seed + fold)
        networks.append(train(weights * torch.tensor(fold_of != fold)[:, None]))
        for clip in np.flatnonzero(fold_of == fold):
            rows = slice(firsts[clip], firsts[clip] + counts[clip])
            held_out[clip] = networks[-1].probabilities(features[rows], seconds[rows]).numpy()
    return _mean(networks, centre, spread), held_out


def train_tags(
    bundle: Bundle, labeller: TagLabeller, tracks: list[Track], held_out_tags: Mapping[str, Array], seed: int
) -> TrainedTags:
    """Genres, moods and voices stay the head's. `held_out_tags` replace those that it learned from these tracks."""
    names = labeller.names
    labels, weights = map(np.array, zip(*(labeller(item.recording) for item in tracks), strict=True))
    outputs = dict(
        zip(bundle.manifest.tags, np.array([bundle.run_head(t.encoding)["tags"] for t in tracks]).T, strict=True)
    )
    outputs |= held_out_tags
    columns = [index for index, name in enumerate(names) if name.startswith("instrument/")]
    tagger_tags = [names[index] for index in columns]
    truth, known = (torch.tensor(values[:, columns]) for values in (labels, weights))
    tagger, held_out = _train_tagger(tracks, [tag.partition("/")[2] for tag in tagger_tags], truth, known, seed)
    outputs |= dict(zip(tagger_tags, held_out.T, strict=True))
    # A prompt leaves out too many instruments to calibrate them by, and renders are easier than what users bring.
    is_real = np.array([item.recording.fields.get("origin") not in ("rendered", "synthesised") for item in tracks])
    weights[:, columns] *= (weights[:, columns] >= 1) * np.where(is_real, *_CALIBRATION_WEIGHTS)[:, None]
    logits = special.logit(np.array([outputs[name] for name in names], float).clip(1e-6, 1 - 1e-6))
    return TrainedTags(tagger, tagger_tags, calibrate_tags(names, logits.T, labels, weights))
