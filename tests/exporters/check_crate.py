"""Run roc-validator offline, and print its findings as JSON. Needs crate_tools.txt.

The validator's cache is first given the one document that it needs, the RO-Crate context.
"""

import io
import json
import sys
from importlib.resources import files

import requests
import requests_cache
import urllib3
from rocrate_validator import services

CONTEXT = "https://w3id.org/ro/crate/1.1/context"
attempts = []


def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        attempts.append(f"{event} {arguments}")
        raise OSError("This check is offline.")


class FromThePackage(requests.adapters.HTTPAdapter):
    def send(self, request, **options):
        body = files("rocrate").joinpath("data/ro-crate.jsonld").read_bytes()
        assert json.loads(body)["@id"] == request.url
        headers = {"Content-Type": "application/ld+json"}
        raw = urllib3.HTTPResponse(
            io.BytesIO(body), headers, 200, preload_content=False, request_url=request.url
        )
        return self.build_response(request, raw)


def check(crate, severity):
    result = services.validate(
        {
            "rocrate_uri": crate,
            "profile_identifier": "process-run-crate",
            "requirement_severity": severity,
            "offline": True,
            "cache_path": "http-cache",
        }
    )
    return {
        "passed": result.passed(),
        "issues": [issue.message for issue in result.get_issues()],
        "executed": len(result.executed_checks),
        "skipped": [each.name for each in result.skipped_checks],
        "connections": attempts,
    }


if __name__ == "__main__":
    sys.addaudithook(refuse_the_network)
    with requests_cache.CachedSession("http-cache", backend="sqlite") as session:
        session.mount("https://", FromThePackage())
        session.get(CONTEXT)
    severity, *crates = sys.argv[1:]
    with open("findings.json", "w") as file:
        json.dump({crate: check(crate, severity) for crate in crates}, file)
