"""The one spelling that Airflow gives an asset's URI."""

from urllib.parse import parse_qsl, urlencode, urlsplit, urlunsplit


def normal_uri(uri: str) -> str:
    """With a sorted query, and no password, final slash or fragment. `x-` schemes opt out."""
    try:
        parts = urlsplit(uri)
    except ValueError:  # Then it is a name, like any text that is no URI.
        return uri
    if not parts.scheme or parts.scheme.startswith("x-"):
        return uri
    host = parts.netloc.rpartition("@")[2] if parts.password else parts.netloc
    query = urlencode(sorted(parse_qsl(parts.query)))
    return urlunsplit((parts.scheme, host, parts.path.rstrip("/") or "/", query, ""))
