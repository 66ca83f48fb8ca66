"""PROV-JSON text."""

import io

from prov.model import ProvDocument
from prov.serializers.provjson import ProvJSONSerializer


def to_prov_json(document: ProvDocument) -> str:
    # Not `document.serialize`, which imports every format's library into the training process.
    ProvJSONSerializer(document).serialize(text := io.StringIO(), indent=1)
    return f"{text.getvalue()}\n"
