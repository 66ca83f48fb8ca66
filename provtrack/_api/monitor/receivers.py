"""The ways in which a message leaves: through a command, or to a webhook."""

import html
import http.client
import json
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from typing import Any, Protocol

from provtrack._api.monitor.messages import Message
from provtrack._errors import BadValueError
from provtrack._format.strict_json import dumps

_COMMAND_TIMEOUT_S = 60
_WEBHOOK_TIMEOUT_S = 10
_MAX_TEXT_CHARACTERS = 3000


class Receiver(Protocol):
    label: str  # what a warning calls it
    address: str | None  # what it has been sent is remembered under this, unless it is None

    def send(self, message: Message) -> None:
        """Deliver the message, or raise OSError."""


class Command:
    """Runs the user's shell command. The message is on its stdin, and never in its words."""

    label = "The command"

    def __init__(self, command: str) -> None:
        if not command.strip():
            raise BadValueError("--exec is empty. Give a command, such as 'cat >> findings.jsonl'.")
        self.address: str | None = command
        self._command = command

    def send(self, message: Message) -> None:
        line = f"{dumps(message.as_fields())}\n".encode()
        try:
            done = subprocess.run(self._command, shell=True, input=line, timeout=_COMMAND_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise OSError(f"it did not end within {_COMMAND_TIMEOUT_S} s") from None
        if done.returncode:
            raise OSError(f"it exited with status {done.returncode}")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the post into a GET, to an address that the user did not give."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


class Webhook:
    """Posts in the form that Slack's incoming webhooks take. The URL is a secret, and not shown."""

    label = "The webhook"

    def __init__(self, url: str) -> None:
        try:
            parts = urllib.parse.urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or not url.isascii() or not url.isprintable() or " " in url:
            raise BadValueError(
                "--webhook is not an http:// or https:// URL. Give the whole one that Slack shows."
            )
        self.address: str | None = url
        self._url = url

    def send(self, message: Message) -> None:
        text = f"{message.line[:_MAX_TEXT_CHARACTERS]}\n{message.finding.remedy}".strip()
        # Slack reads mentions and links between angle brackets, even with its markup off.
        fields = {"text": html.escape(text, quote=False), "mrkdwn": False, "unfurl_links": False}
        request = urllib.request.Request(
            self._url, json.dumps(fields).encode(), {"Content-Type": "application/json"}
        )
        try:
            urllib.request.build_opener(_NoRedirects).open(
                request, timeout=_WEBHOOK_TIMEOUT_S
            ).close()
        except urllib.error.HTTPError as error:
            error.close()
            raise OSError(f"it answered {error.code} {error.reason}") from None
        except urllib.error.URLError as error:
            raise OSError(str(error.reason)) from None
        except http.client.HTTPException as error:
            raise OSError(f"its answer is not HTTP ({type(error).__name__})") from None
