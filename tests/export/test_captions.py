import pytest

from tiny_eval import TinyEvalError
from tiny_eval.export.corpus.captions import read_captions


@pytest.mark.parametrize(
    "table",
    [
        "ytid,caption,aspect_list\na,Calm piano,\"['piano', 'calm']\"\n",
        "MusicCaps\r\nytid;Caption;Aspect List\r\n \r\na;Calm piano;['piano', 'calm']\r\n",
    ],
)
def test_captions_are_read_however_the_table_was_saved(tmp_path, table):
    (path := tmp_path / "captions.csv").write_text(table, encoding="utf-8", newline="")
    assert read_captions(path) == "Calm piano\npiano, calm\n"


def test_another_table_is_refused(tmp_path):
    (path := tmp_path / "rows.csv").write_text("audio,prompt\na.wav,piano\n", encoding="utf-8")
    with pytest.raises(TinyEvalError, match="a table needs `caption`"):
        read_captions(path)
