"""The clip head, on window vectors and labels whose truth is known."""

import numpy as np
import pytest

from support import ROOT, needs_export

pytestmark = needs_export
CLIPS, LEARNED, WINDOWS = 640, 600, 4


@pytest.fixture(scope="module")
def fitted():
    """A teacher that likes a song to vary, which no window shows by itself. Gives the student, clips and truths."""
    import torch

    from tiny_eval.export.student.model import Student
    from tiny_eval.export.training.distill_clips import ClipFitter, Label
    from tiny_eval.export.training.finetune import Query

    torch.manual_seed(0)
    student, variety = Student.load(ROOT / "models" / "nano"), torch.rand(CLIPS)
    departures, axes = torch.randn(CLIPS, WINDOWS, 4), torch.randn(4, student.size.audio.output) / 200
    departures = (departures - departures.mean(dim=1, keepdim=True)) / departures.std(dim=1, keepdim=True)
    centres = torch.randn(CLIPS, 4)
    vectors = (centres[:, None] + variety[:, None, None] * departures) @ axes  # [clips, windows, width]
    clips = [tuple(range(WINDOWS * clip, WINDOWS * (clip + 1))) for clip in range(LEARNED)]
    labels = [Label(Query(clip), variety[index].repeat(2), torch.zeros(2)) for index, clip in enumerate(clips)]
    fitter = ClipFitter(student, vectors.flatten(0, 1), dict.fromkeys(range(CLIPS * WINDOWS), 10.0), clips)
    fitter.fit(labels, centres[:LEARNED], 60, None)
    return student, fitter, vectors, variety.numpy()


@pytest.fixture(scope="module")
def graph(fitted, tmp_path_factory):
    """The head's graph, from master weights that were saved and loaded."""
    import torch

    from tiny_eval.export.onnx.graphs import export_graph
    from tiny_eval.export.student.model import Student
    from tiny_eval.model.session import Session

    (student, _, vectors, _), folder = fitted, tmp_path_factory.mktemp("clip head")
    student.round_to_master_precision()
    student.save(folder)
    student.tokenizer.save(str(folder / "tokenizer.json"))
    examples = inputs(vectors[0, :3], vectors[1, :2], torch.ones(7, 32), torch.ones(5, 32))
    examples = {name: torch.tensor(values) for name, values in examples.items()}
    export_graph(Student.load(folder).head, examples, ["scores", "window_scores", "tags"], 1, folder / "head.onnx")
    return Session(folder / "head.onnx")


def inputs(audio, reference=(), prompt=(), lyrics=()):
    audio, width = np.asarray(audio), np.shape(audio)[1]
    return {
        "audio": audio,
        "audio_weights": np.full(len(audio), 10, np.float32),
        "reference": np.asarray(reference, np.float32).reshape(-1, width),
        "reference_weights": np.full(len(reference), 10, np.float32),
        "prompt": np.asarray(prompt, np.float32).reshape(-1, 32),
        "lyrics": np.asarray(lyrics, np.float32).reshape(-1, 32),
    }


def test_it_learns_what_only_the_whole_clip_shows(fitted, graph):
    _, _, vectors, variety = fitted
    whole = [graph.run(inputs(clip))["scores"][0] for clip in vectors[LEARNED:]]
    by_pieces = [np.mean([graph.run(inputs(one[None]))["scores"][0] for one in clip]) for clip in vectors[LEARNED:]]
    assert np.corrcoef(whole, variety[LEARNED:])[0, 1] > 0.85
    assert np.corrcoef(by_pieces, variety[LEARNED:])[0, 1] < 0.5


def test_the_head_scores_a_clip_as_training_scores_it_in_a_batch(fitted, monkeypatch):
    import torch

    from tiny_eval.export.training.distill_clips import Label
    from tiny_eval.export.training.finetune import Query
    from tiny_eval.model.text_encoder import tokenize

    student, fitter, vectors, _ = fitted
    # Training saw no text and no reference, so the head would ignore them.
    monkeypatch.setattr(student.head.clip, "longest", torch.full((4,), 50.0))
    queries = [Query((0, 1, 2), "calm piano, no drums", "la la love", (8, 9)), Query((4,), "rock"), Query((5, 6))]
    with torch.no_grad():
        batch = fitter.predict([Label(query, None, None) for query in queries])[0]
        for query, expected in zip(queries, batch, strict=True):
            tokens = (torch.tensor(tokenize(student.tokenizer, text)[0]) for text in (query.prompt, query.lyrics))
            texts = [student.text(ids) if len(ids) else () for ids in tokens]
            given = inputs(*(vectors.flatten(0, 1)[list(clip)] for clip in (query.windows, query.reference)), *texts)
            found = student.head(**{name: torch.tensor(values) for name, values in given.items()})[0]
            assert found.tolist() == pytest.approx(expected.tolist(), abs=1e-4)
