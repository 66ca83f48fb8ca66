import json
import socket
from pathlib import Path

import prov
import pytest
from prov.model import ProvDerivation, ProvDocument, ProvGeneration

import provtrack
from provtrack import ProvtrackError, ProvtrackWarning
from provtrack._prov.loading.documents import load_document
from provtrack._prov.loading.source import MAX_BYTES
from tests.support import shared

FORMATS = ["json", "jsonld", "xml", "provn", "rdf"]
XML = '<prov:document xmlns:prov="http://www.w3.org/ns/prov#" xmlns:e="urn:e:">{}</prov:document>'
TURTLE = "@prefix prov: <http://www.w3.org/ns/prov#> .\n@prefix e: <urn:e:> .\n"


def sample():
    document = ProvDocument()
    document.add_namespace("e", "http://example.org/")
    document.generation(document.entity("e:x", {"prov:label": "café"}), document.activity("e:a"))
    document.bundle("e:b").entity("e:y")
    return document


def saved(content, name="document"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_format_is_known_by_content_in_any_encoding_and_line_ending(format, encoding):
    text = sample().serialize(format=format).replace("\n", "\r\n")
    assert load_document(saved(text.encode(encoding), "misnamed.ttl")) == sample()


@pytest.mark.parametrize(
    ("declared", "encoding", "name"),
    [
        ("ISO-8859-1", "latin-1", "e:café"),
        ("latin-1", "latin-1", "e:café"),
        ("KOI8-R", "koi8-r", "e:привет"),
        ("UTF-16", "utf-8", "e:café"),
    ],
)
def test_xml_is_read_in_the_encoding_that_it_declares(declared, encoding, name):
    body = XML.format(f'<prov:entity prov:id="{name}"/>')
    path = saved(f'<?xml version="1.0" encoding="{declared}"?>{body}'.encode(encoding))
    assert [str(each.identifier) for each in load_document(path).get_records()] == [name]


def test_a_document_saved_in_windows_1252_is_read():
    assert load_document(saved(sample().get_provn().encode("cp1252"))) == sample()


def test_the_short_forms_of_turtle_are_not_lost():
    path = saved(TURTLE + "e:a prov:generated e:y . e:y a prov:Plan; prov:wasRevisionOf e:x .")
    document = load_document(path)
    for kind, ends in ((ProvGeneration, ["e:y", "e:a"]), (ProvDerivation, ["e:y", "e:x"])):
        assert [list(map(str, each.args[:2])) for each in document.get_records(kind)] == [ends]
    assert document.get_record("e:y")


def test_a_record_that_is_left_out_is_warned_of():
    member, reason = {"prov:collection": "e:c"}, "hadMember requires"
    if prov.__version__.startswith("3.2."):  # it keeps that record, but drops this value
        member, reason = member | {"prov:entity": "undeclared:x"}, "it is dropped"
    path = saved(json.dumps({"prefix": {"e": "urn:e:"}, "hadMember": {"_:m": member}}))
    with pytest.warns(ProvtrackWarning, match=reason):
        load_document(path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::provtrack.ProvtrackWarning")
def test_every_corpus_document_loads():
    paths = [path for part in ("json", "real") for path in shared(f"prov-corpus/{part}").iterdir()]
    assert len([load_document(path) for path in paths]) == 323


REFUSED = {
    "empty": (" \n", "is empty"),
    "prose": ("Dear reader", "not a PROV document"),
    "binary": (b"\x1f\x8b\x08\xff", "not UTF-8"),
    "late bad byte": (b"document" + b" " * 2**20 + b"\n\xff", r"not UTF-8 text \(line 2"),
    "unknown encoding": ('<?xml version="1.0" encoding="runes"?><a/>', "runes"),
    "other json": ('{"name": "x"}', "not a PROV document"),
    "json list": ("[{}]", "not a PROV document"),
    "other xml": ('<html lang="en"></html>', "not a PROV document"),
    "other rdf": ("<urn:a> <urn:b> <urn:c> .", "not a PROV document"),
    "cut json": ('{"entity":\n {"e:x"', "line 2, column 8"),
    "cut xml": (XML.format("\n<prov:entity>"), "line 2"),
    "cut provn": ("document\nentity(", "line 2"),
    "bad turtle": (TURTLE + "e:x a ; ; .\n", "line 3"),
    "cut turtle": (TURTLE + "e:x a prov:Entity", "Turtle"),
    "repeated key": ('{"entity": {}, "entity": {}}', "twice"),
    "wrong shape": ('{"entity": [1]}', "object"),
    "no namespace": ('{"entity": {"e:x": {}}}', "not declared|identifier is missing"),
    "deep json": ('{"entity":' * 100_000, "nested"),
    "nested json": ('{"entity":' * 200 + "1" + "}" * 200, "nested"),
    "deep xml": (XML.format("<a>" * 100_000), "nested"),
    "deep turtle": (TURTLE + "e:x e:p " + "[ e:p " * 100_000, "nested"),
    "entities": ('<!-- c --><!DOCTYPE d [<!ENTITY a "aa">]>' + XML.format("&a;"), "DOCTYPE"),
}


@pytest.mark.parametrize("case", REFUSED)
@pytest.mark.parametrize("read", [load_document, provtrack.validate])
def test_what_cannot_be_read_is_refused_by_name(read, case):
    content, reason = REFUSED[case]
    with pytest.raises(ProvtrackError, match=reason) as caught:
        read(saved(content, "input.txt"))
    assert "input.txt" in str(caught.value)


def test_a_huge_file_is_refused():
    with open("huge.json", "wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(ProvtrackError, match="limit of 256 MiB"):
        load_document(Path("huge.json"))


def test_a_remote_context_or_dtd_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/x"
        tree = {"@context": [url, {"e": "urn:e:"}], "@graph": [{"@type": "Entity", "@id": "e:x"}]}
        assert len(load_document(saved(json.dumps(tree))).get_records()) == 1
        with pytest.raises(ProvtrackError, match="DOCTYPE"):
            load_document(saved(f'<!DOCTYPE d SYSTEM "{url}">' + XML.format("")))
        with pytest.raises(BlockingIOError):
            server.accept()
