"""What counts as a web address, wherever a user gives one."""

import re

_LOOPBACK = re.compile(r"http://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?(/.*)?")


def is_http_url(text: str) -> bool:
    """A scheme may be written in any letter case."""
    return text.lower().startswith(("http://", "https://"))


def is_private_url(text: str) -> bool:
    """Whether nobody on the network can read or change what is sent there."""
    return text.lower().startswith("https://") or bool(_LOOPBACK.fullmatch(text.lower()))
