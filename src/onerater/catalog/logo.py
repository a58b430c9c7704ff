"""The seller's logo: reading it, and making it an image that PDF/A allows."""

import base64
import hashlib
import re
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from onerater.errors import InvalidInputError, TooLargeError

LOGO_BYTES_MAX = 500_000
# The box that it is shrunk into, which is 64 mm wide on the page.
LOGO_PIXELS = (800, 200)
DIGEST = r"^sha256:[0-9a-f]{64}$"

_SOURCE_PIXELS_MAX = 10_000_000
_DATA_URL = re.compile(r"data:[^,]*;base64,(.*)", re.DOTALL)


class Logo(NamedTuple):
    # Of the file as given, so that the same file is no change to the catalog.
    digest: str
    png: bytes


def read_logo(source: str, folder: Path | None) -> Logo:
    """Reads a `data:` URL, or else a file, if the catalog was itself a file in `folder`."""
    return logo_from(_content(source, folder))


def logo_from(data: bytes) -> Logo:
    if len(data) > LOGO_BYTES_MAX:
        raise TooLargeError(f"seller.logo: it is over the limit of {LOGO_BYTES_MAX:,} bytes.")
    return Logo(f"sha256:{hashlib.sha256(data).hexdigest()}", _as_plain_png(data))


def _content(source: str, folder: Path | None) -> bytes:
    try:
        if url := _DATA_URL.fullmatch(source):
            return base64.b64decode(url[1])
        if folder is None:
            raise InvalidInputError(
                'seller.logo: no file is read here; write it as "data:image/png;base64,...".'
            )
        with (folder / source).open("rb") as file:
            return file.read(LOGO_BYTES_MAX + 1)
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"seller.logo: it cannot be read: {str(error)[:300]}.") from None


def _as_plain_png(data: bytes) -> bytes:
    """Shrinks it, and leaves out colour profiles and CMYK, which could break PDF/A."""
    from PIL import Image, ImageOps  # Slow to import, and most commands never need it.

    too_large = TooLargeError(f"seller.logo: it has over {_SOURCE_PIXELS_MAX:,} pixels; shrink it.")
    try:
        with Image.open(BytesIO(data), formats=("PNG", "JPEG")) as source:
            if source.width * source.height > _SOURCE_PIXELS_MAX:
                raise too_large
            image = ImageOps.exif_transpose(source)
            if image.mode == "I;16":
                # Converting would clip 16-bit greys to white.
                image = image.point(lambda grey: grey / 256)
            image = image.convert("RGBA")
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError):
        raise InvalidInputError("seller.logo: it is not a whole PNG or JPEG image.") from None
    image.thumbnail(LOGO_PIXELS, Image.Resampling.LANCZOS)
    image.info.clear()
    image.save(png := BytesIO(), "PNG")
    return png.getvalue()
