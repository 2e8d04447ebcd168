"""The Tatoeba English-French corpus: download, cache and fixed splits."""

import hashlib
import http.client
import os
import urllib.request
from pathlib import Path

from .corpus import Pair, read_pairs, source_hash
from .files import replacing, unpack
from .messages import UserError, say, warn

URLS = (
    "https://storage.googleapis.com/download.tensorflow.org/data/fra-eng.zip",
    "https://www.manythings.org/anki/fra-eng.zip",
)
SHA256 = "0bb85dbaa1c896844649094d7eaf2e34bee34e84fe362b26ce7e8f2e12aae104"  # Of fra.txt.
CREDIT = "Sentences by the contributors of tatoeba.org, from www.manythings.org/anki (CC BY 2.0)."
_SPLITS = {0: "dev", 1: "test", 2: "unused"}  # By source hash modulo 100; the rest is "train".


def load() -> dict[str, list[Pair]]:
    """Returns the "train", "dev" and "test" pairs, downloading the corpus on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache / "ln-layers" / "fra-eng.zip"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        archive = _download()
        with replacing(path) as file:
            file.write(archive)
    say(CREDIT)
    if hashlib.sha256(b"".join(unpack(path.read_bytes(), str(path)))).hexdigest() != SHA256:
        warn(f"{path} is not the release of 2019-04-07, so scores will differ from the manual's")

    splits: dict[str, list[Pair]] = {name: [] for name in ("train", *_SPLITS.values())}
    for pair in read_pairs([path]):
        splits[_SPLITS.get(source_hash(pair) % 100, "train")].append(pair)
    return splits


def _download() -> bytes:
    failures = []
    for url in URLS:
        say(f"Downloading {url}")
        request = urllib.request.Request(url, headers={"User-Agent": "ln-layers"})
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                archive: bytes = response.read()
            if not archive.startswith(b"PK"):  # A proxy's login page must not enter the cache.
                raise UserError("not a zip file")
            list(unpack(archive, "the download"))  # Nor must a damaged archive.
            return archive
        except (OSError, http.client.HTTPException, UserError) as error:
            failures.append(f"{url}: {error}")
    raise UserError(
        f"cannot download tatoeba ({'; '.join(failures)}); fetch fra-eng.zip and give its path"
    )
