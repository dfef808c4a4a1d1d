"""What counts as a web address, wherever a user gives one."""


def is_http_url(text: str) -> bool:
    """A scheme may be written in any letter case."""
    return text.lower().startswith(("http://", "https://"))
