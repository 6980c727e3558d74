"""The errors that a user can cure."""


class InputError(ValueError):
    """A file, model or option is wrong. The message names the cause, the place and the cure."""


class TrainingError(RuntimeError):
    """Training cannot go on, because memory has run out or its gradients are no longer numbers."""
