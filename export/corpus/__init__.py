"""The recipe for the training corpus: `python -m tiny_eval.export.corpus --help`."""
