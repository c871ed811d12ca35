"""The one error that is shown to people without a traceback."""

import os


class UserError(Exception):
    """Something the user can put right. The message names the cause and the fix."""


def port_error(port: int, error: OSError, option: str) -> UserError:
    cause = os.strerror(error.errno) if error.errno else str(error)
    return UserError(f"cannot listen on 127.0.0.1:{port}: {cause}; choose another port with {option}")
