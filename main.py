"""The MIREX entry point: `python main.py --path INPUT` prints the same rows as `tiny-eval score INPUT`."""

from tiny_eval.cli import mirex_app, run

if __name__ == "__main__":
    run(mirex_app)
