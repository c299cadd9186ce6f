"""A user's first run: the checks and the plan, then CMI-RM from a hub and Music Arena as it is downloaded."""

import hashlib
import json
import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest

from support import ENVIRONMENT, ROOT, TAKES, needs_export, run, write_rows, write_wav
from tiny_eval import Scorer, TinyEvalError, __version__

pytestmark = needs_export


@pytest.fixture
def hub(mini, tmp_path, monkeypatch):
    """Serves the stand-in as the hub serves the release, at the pinned revisions alone, and notes each request."""
    import huggingface_hub.file_download

    from tiny_eval.export.hub import CMI_RM, CMI_RM_TOKENIZER

    config = (mini / "config.yaml").read_bytes() + b"  text_encoder: {name: muq_mulan, tune: null}\n"
    files = {"config.yaml": config, "model.safetensors": (mini / "model.safetensors").read_bytes()}
    files["tokenizer.json"] = CMI_RM_TOKENIZER.download("tokenizer.json").read_bytes()
    served = SimpleNamespace(files=files, bytes_sent=dict.fromkeys(files, 0), agents=set())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.agents.add(self.headers["User-Agent"])
            place, name = self.path.rsplit("/", 1)
            repository = CMI_RM_TOKENIZER if name == "tokenizer.json" else CMI_RM
            if place != f"/{repository.name}/resolve/{repository.revision}":
                return self.send_error(404)
            body = files[name]
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                body = body[int(span[1]) : int(span[2]) + 1]
            self.send_response(206 if span else 200)
            self.send_header("X-Repo-Commit", repository.revision)
            self.send_header("ETag", hashlib.sha1(files[name][:9999]).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                served.bytes_sent[name] += len(body)
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        served.url = f"http://127.0.0.1:{server.server_port}"
        template = served.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        yield served
        server.shutdown()


@pytest.fixture
def arena(tunes, tmp_path):
    """As `hf download` leaves it: every file is a link into blobs/. Eight battles may be used, and one is reserved."""
    repository = tmp_path / "datasets--music-arena--music-arena-dataset"
    snapshot = repository / "snapshots" / ("a" * 40)
    (repository / "blobs").mkdir(parents=True)

    def add(name, content):
        (blob := repository / "blobs" / hashlib.sha256(content).hexdigest()).write_bytes(content)
        (link := snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
        return name

    for index in range(9):
        period, date = ("07-2026FEB", "2026-02-03") if index else ("02-2025SEP", "2025-09-03")
        battle = {"battle_uuid": f"b{index}", "date": date, "prompt": f"tune {index}", "lyrics": "", "preference": "A"}
        for side, path in zip("ab", tunes[2 * index :], strict=False):
            battle[f"audio_{side}"] = add(f"audio_files/{period}/original-{index}-{side}.mp3", path.read_bytes())
        add(f"battle_data/{period}/b{index}.json", json.dumps(battle).encode())
    return snapshot


@pytest.mark.lowest
def test_one_command_gives_a_bundle_that_scores_and_says_how_it_was_made(hub, arena, tmp_path):
    from tiny_eval.export.hub import CMI_RM

    (home := tmp_path / "home").mkdir()
    (temporary := tmp_path / "tmp").mkdir()
    environment = {name: value for name, value in ENVIRONMENT.items() if "CACHE" not in name and "HF_" not in name}
    environment |= {"HOME": str(home), "TMPDIR": str(temporary), "HF_ENDPOINT": hub.url}
    options = ["--size", "nano", "--teacher", "cmi-rm", "--data", arena, "--epochs", 2, "--seed", 5]
    said = run("export", *options, "--out", bundle := tmp_path / "bundle", env=environment).stderr
    assert all(words in said for words in ("16 clips", "16 have a prompt", "8 votes", "1 reserved for testing"))
    assert Scorer(bundle).compare(TAKES / "band.mp3", np.zeros(9000), sample_rate=9000).preferred_candidate == "A"

    record, card = (bundle / "model.json").read_text(), (bundle / "README.md").read_text()
    step = json.loads(record)["provenance"]["steps"][-1]
    command = f"tiny-eval export --quantize int8 --teacher cmi-rm --data {arena.name} --size nano --epochs 2 --seed 5"
    assert (step["command"], step["seed"], step["version"]) == (command, 5, __version__)
    assert step["revisions"][CMI_RM.name] == CMI_RM.revision
    assert all(words in card for words in (command, CMI_RM.revision, step["corpus_digest"], "Debian freedoom"))
    assert str(tmp_path) not in record + card
    # Nothing is told about this machine, and nothing is left on it but the downloads and the labels.
    assert [agent for agent in hub.agents if "torch" in agent or "session_id" in agent] == []
    assert sorted(path.name for path in (*home.iterdir(), *home.glob("*/*"))) == [".cache", "huggingface", "tiny-eval"]
    assert list(temporary.iterdir()) == []


def test_a_dry_run_prints_the_plan_without_the_weights(hub, arena, tmp_path, export):
    said = export(size="nano", data=arena, dry_run=True, out=tmp_path / "new" / "bundle")
    assert re.search(r"16 clips.*\n.*8 votes.*\n.*1 rows refused.*\n.*6\d MB to download", said)
    assert re.search(r"Labelling: about \d+ min(.*\n)+.*Expected time: about \d+ min", said)
    assert hub.bytes_sent["model.safetensors"] < 200_000
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("config", "attention_mode to 'CA'.*give the released config"),
        ("tensors", r"joint_transformer\.layers\.1.* is missing; check that config.yaml belongs"),
        ("version", r"needs transformers>=4\.57.*, not 5\.0\.0.*pip install"),
        ("heads", r"needs scikit-learn>=1\.5, not 1\.0.*pip install"),
        ("disk", "has 10 MB free, and needs about .* choose another disk with"),
        ("out", r"cannot be written to \(Not a directory\); name another folder for --out"),
        ("missing audio", "all 9 rows name files that do not exist.*--root"),
        ("pointers", r"0 usable clips .*\d\.mp3.*give at least 8"),
        ("silence", r"0 usable clips .*is silent"),
        ("label cache", "is not a label cache.*move it away"),
    ],
)
def test_what_would_fail_later_fails_before_the_weights_are_fetched(
    hub, arena, tmp_path, monkeypatch, export, fault, message
):
    job = {"size": "nano", "data": arena, "out": tmp_path / "bundle"}
    edits = {"config": (b"mode: SA", b"mode: CA"), "tensors": (b"joint_tf_depth: 1", b"joint_tf_depth: 2")}
    hub.files["config.yaml"] = hub.files["config.yaml"].replace(*edits.get(fault, (b"", b"")))
    if fault in ("version", "heads"):
        version, wrong = metadata.version, {"transformers": "5.0.0", "scikit-learn": "1.0"}
        monkeypatch.setattr(metadata, "version", lambda name: wrong.get(name) or version(name))
        job |= {"heads": True, "teacher": "nano"} if fault == "heads" else {}
    elif fault == "disk":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**7))
    elif fault == "out":
        job["out"] = write_rows(tmp_path / "file", []) / "bundle"
    elif fault == "label cache":
        monkeypatch.setenv("TINY_EVAL_CACHE", str(tmp_path))
        (tmp_path / "labels.sqlite").write_text("Something else entirely, and long enough to hold a header. " * 3)
    elif fault in ("missing audio", "pointers", "silence"):
        job["data"] = write_rows(tmp_path / "rows.jsonl", [{"audio": f"{index}.mp3"} for index in range(9)])
        for path in (tmp_path / f"{index}.mp3" for index in range(9)):
            if fault == "pointers":
                path.write_text("version https://git-lfs.github.com/spec/v1\n")
            elif fault == "silence":
                write_wav(path, np.zeros(24_000), 8000)
    with pytest.raises(TinyEvalError, match=message):
        export(**job)
    assert hub.bytes_sent["model.safetensors"] < 200_000


def test_the_versions_that_are_checked_are_those_that_are_installed():
    from tiny_eval.export.preflight import REQUIREMENTS

    project = (ROOT / "pyproject.toml").read_text()
    assert [name for name, versions in REQUIREMENTS.items() if f'"{name}{versions}"' not in project] == []
