from tiny_eval.cli import run

run()
