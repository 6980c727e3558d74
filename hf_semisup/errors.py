"""The errors that a user can cure."""


class InputError(ValueError):
    """A file, model or option is wrong. The message names the cause, the place and the cure.

    Args:
        *args: The message.

    Example:
        >>> try:
        ...     SemiSupervisedConfig(k=0)
        ... except InputError as error:
        ...     print(error)
        k is 0. It must be from 1 to 256.
    """


class TrainingError(RuntimeError):
    """Training cannot go on, because memory has run out or its gradients are no longer numbers."""
