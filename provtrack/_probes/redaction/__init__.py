"""Takes secrets out of text, command lines, params and files before they are written.

A secret is recognised by its shape (`patterns`), by the name that it is given (`names`), or by
having been recognised before (`known`), in any process of the command (`sharing`).
"""

from provtrack._probes.redaction.children import learn_from_child
from provtrack._probes.redaction.known import REDACTED, KnownSecrets
from provtrack._probes.redaction.names import is_secret
from provtrack._probes.redaction.redactor import Redactor
from provtrack._probes.redaction.restoring import restore, with_secrets_of

__all__ = [
    "REDACTED",
    "KnownSecrets",
    "Redactor",
    "is_secret",
    "learn_from_child",
    "restore",
    "with_secrets_of",
]
