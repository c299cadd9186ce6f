"""The one exception that tiny-eval raises for anything a user can put right."""


class TinyEvalError(Exception):
    """Names the file, line or setting, what was found there, and what to do."""
