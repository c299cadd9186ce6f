from support import findings, run


def test_scaling_covers_every_format_and_interface(tmp_path):
    sizes = "--clips", 2, "--minutes", 1, "--rows", 100, "--repeats", 1
    run("bench", "scaling", "--model", "nano", *sizes, "--out", tmp_path)
    measures = {measure for _, measure in findings(tmp_path / "scaling.json")}
    formats = {f"{kind}, {seconds} s" for kind in ("mp3", "m4a", "flac", "wav", "array") for seconds in (5, 30, 60)}
    assert {*formats, "tiny-eval score", "main.py", "Python API", "rank", "describe", "100 rows"} <= measures
    forms = ("CSV", "standard input", "audio files", "URLs", "a folder", "tar", "tar.gz", "Parquet")
    assert {*(f"score, {form}" for form in forms), "compare", "tune", "rank --report", "rank --from-scores"} <= measures
