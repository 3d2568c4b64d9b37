"""The one error that users are meant to see."""


class InputError(ValueError):
    """Something the user can fix. The message names the cause and says what to do.

    The command line prints the message with no traceback.
    """
