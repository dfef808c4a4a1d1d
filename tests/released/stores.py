"""The stores that released versions wrote, one for each format and database."""

import gzip
import subprocess
from pathlib import Path

from tests.support.postgres import program

HERE = Path(__file__).parent

# A release adds its format here. From then on its files stand for what users have stored.
DIGESTS = {
    1: {
        "postgresql": "9b0231eefb962968c4c7522c29acb91071978038acf7fe9e7e30e8623385c265",
        "sqlite": "197d5b3469ba21c0ae1147dd6f3b5d3f555ac734440dc6e3f36e91adb762fc62",
    },
}

FORMATS = sorted({int(path.name.partition(".")[0]) for path in HERE.glob("*.gz")})


def file_of(number, kind):
    return HERE / f"{number}.{kind}.gz"


def restore(number, url):
    """Fill the empty database at `url` with the store of that format."""
    kind = url.partition(":")[0]
    data = gzip.decompress(file_of(number, kind).read_bytes())
    if kind == "sqlite":
        Path(url.removeprefix("sqlite:///")).write_bytes(data)
    else:
        command = [program("psql"), "--quiet", "--set=ON_ERROR_STOP=1", url]
        subprocess.run(command, input=data, check=True, capture_output=True)


def keep(number, kind, data):
    if number in DIGESTS:
        raise SystemExit(f"Format {number} is released, so its files are never written again.")
    file_of(number, kind).write_bytes(gzip.compress(data, mtime=0))
