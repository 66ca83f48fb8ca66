"""Where a store in S3 is, and with which keys it is reached. No message repeats a key."""

import os
import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl, unquote

from provtrack._errors import BadValueError, short_repr

# A secret key often holds a slash, and people paste it as it is.
_URL = re.compile(
    r"(?i:s3)://(?:(?P<access>[^:/@]+):(?P<secret>[^@]*)@)?"
    r"(?P<bucket>[A-Za-z0-9][A-Za-z0-9._-]{0,254})(?P<prefix>/[^?]*)?(?:\?(?P<query>.*))?"
)
_ENDPOINT = re.compile(r"(?:((?i:https?))://)?([A-Za-z0-9._\[\]:-]+(?:/[\w./-]*?)?)/*")
_OPTIONS = ("endpoint_override", "region", "scheme", "tls_ca_file_path")
_MAX_PREFIX_BYTES = 700  # a key has at most 1,024, and the store's own part takes the rest


@dataclass(frozen=True)
class Address:
    """An S3 URL, parsed as pyarrow would, but without asking AWS for the bucket's region."""

    bucket: str
    prefix: str
    scheme: str
    endpoint: str | None
    region: str | None
    ca_file: str | None
    keys: tuple[str, str] | None = field(repr=False)  # None leaves them to the AWS SDK

    @classmethod
    def parse(cls, url: str) -> Self:
        match = _URL.fullmatch(url)
        if match is None:
            raise BadValueError("That S3 URL cannot be read. Write it as s3://BUCKET/PREFIX.")
        parts = [part for part in unquote(match["prefix"] or "").split("/") if part]
        prefix = "/".join(parts)
        if {".", ".."} & {*parts} or not prefix.isprintable():
            raise BadValueError(
                f"The prefix {short_repr(prefix)} cannot be used. Give a plain path."
            )
        if len(prefix.encode()) > _MAX_PREFIX_BYTES:
            raise BadValueError(f"The prefix is over {_MAX_PREFIX_BYTES} bytes. Shorten it.")
        query = dict(parse_qsl(match["query"] or "", keep_blank_values=True))
        unknown = [name for name in query if name not in _OPTIONS]
        if unknown:
            raise BadValueError(
                f"An S3 URL has no option {short_repr(unknown[0])}. Use {', '.join(_OPTIONS)}, "
                "and put keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        scheme, endpoint = _endpoint(query)
        region = query.get("region") or _variable("AWS_REGION", "AWS_DEFAULT_REGION")
        if region and not re.fullmatch(r"[A-Za-z0-9_-]{1,63}", region):
            raise BadValueError(
                f"{short_repr(region)} is not a region. Give one such as us-east-1."
            )
        ca_file = query.get("tls_ca_file_path") or _variable("AWS_CA_BUNDLE")
        keys = (unquote(match["access"]), unquote(match["secret"])) if match["access"] else None
        return cls(match["bucket"], prefix, scheme, endpoint, region, ca_file, keys)

    @property
    def base(self) -> str:
        """The store's path in pyarrow's filesystem."""
        return f"{self.bucket}/{self.prefix}".removesuffix("/")

    @property
    def server(self) -> str:
        return f"{self.scheme}://{self.endpoint}" if self.endpoint else "AWS"

    def __str__(self) -> str:
        return f"s3://{self.base}"


def _endpoint(query: dict[str, str]) -> tuple[str, str | None]:
    scheme = query.get("scheme") or "https"
    if scheme not in ("http", "https"):
        raise BadValueError(f"scheme={short_repr(scheme)} is not known. Use http or https.")
    given = query.get("endpoint_override") or _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    if given is None:
        return scheme, None
    match = _ENDPOINT.fullmatch(given)
    if match is None:
        raise BadValueError(
            "The S3 endpoint cannot be read. Write endpoint_override or AWS_ENDPOINT_URL as "
            "https://HOST:PORT, with no keys in it."
        )
    return (match[1] or scheme).lower(), match[2]


def _variable(*names: str) -> str | None:
    """Return the first of these environment variables that is set and not blank."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)
