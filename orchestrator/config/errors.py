"""The one error that is shown to people as it is."""


class UserError(Exception):
    """Something the person can put right. The message names the cause and the fix, and gets no traceback."""
