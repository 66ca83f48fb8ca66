import io
import warnings

import pytest
from prov.model import ProvDocument

import provtrack
from tests.support import shared

T1, T2 = "2024-01-01T00:00:00Z", "2024-01-02T00:00:00Z"
TWO = "entity(x) entity(y) "
EMPTY = "entity(c, [prov:type='prov:EmptyCollection']) "
TURTLE = "@prefix prov: <http://www.w3.org/ns/prov#> . @prefix : <http://example.org/> . "

INVALID = [
    (22, f"activity(a, {T1}, -) activity(a, {T2}, -)"),
    (23, "used(u; a, x, -) used(u; a, y, -)"),
    (23, "wasAssociatedWith(s; a, g, p) wasAssociatedWith(s; a, g, -)"),
    (23, "used(u; a, x, -) wasInfluencedBy(u; a, y)"),
    (23, "wasDerivedFrom(y, x, a, g, u) used(u; b, x, -)"),
    (23, "wasDerivedFrom(d; y, x) wasAttributedTo(d; y, g)"),
    (24, "wasGeneratedBy(g; x, a, -) wasGeneratedBy(h; x, a, -)"),
    (24, "wasDerivedFrom(y, x, a, g, u) wasGeneratedBy(h; y, a, -)"),
    (24, "wasGeneratedBy(h; x, a, -) wasGeneratedBy(g; x, -, -) wasInfluencedBy(g; x, a)"),
    (25, f"wasInvalidatedBy(x, a, {T1}) wasInvalidatedBy(x, a, {T2})"),
    (26, "wasStartedBy(a, x, b, -) wasStartedBy(a, y, b, -)"),
    (27, "wasEndedBy(a, x, b, -) wasEndedBy(a, y, b, -)"),
    (28, f"activity(a) wasStartedBy(a, -, b, {T1}) wasStartedBy(a, -, c, {T2})"),
    (29, f"activity(a, -, {T1}) wasEndedBy(a, -, -, {T2})"),
    (42, "entity(x) wasDerivedFrom(x, x)"),
    (42, TWO + "wasDerivedFrom(x, y) wasDerivedFrom(y, x)"),
    (42, "wasDerivedFrom(x, y, a, -, -) wasDerivedFrom(y, x, b, -, -)"),
    (42, "wasStartedBy(a, y, -, -) wasGeneratedBy(x, a, -) wasDerivedFrom(y, x)"),
    (42, "wasStartedBy(a, y, -, -) wasEndedBy(b, x, a, -) wasDerivedFrom(y, x)"),
    (
        42,
        "wasStartedBy(a, y, -, -) wasStartedBy(b, -, a, -) wasGeneratedBy(x, b, -) "
        "wasDerivedFrom(y, x)",
    ),
    (42, "entity(y) specializationOf(x, y) wasDerivedFrom(y, x)"),
    (
        42,
        "wasGeneratedBy(x, a, -) wasGeneratedBy(y, b, -) specializationOf(x, m) "
        "specializationOf(m, y) wasDerivedFrom(y, x)",
    ),
    (42, "entity(y) wasAttributedTo(x, y) wasDerivedFrom(y, x)"),
    (42, "wasStartedBy(g, y, -, -) wasAttributedTo(x, g) wasDerivedFrom(y, x)"),
    (51, "wasDerivedFrom(y, x, -, g, -)"),
    (51, "wasDerivedFrom(y, x, -, -, u)"),
    (52, "specializationOf(x, y) specializationOf(y, z) specializationOf(z, x)"),
    (53, "wasStartedBy(s; a, -, -, -) wasEndedBy(s; a, -, -, -)"),
    (53, "wasDerivedFrom(y, x, a, g, g)"),
    (54, "agent(d) wasDerivedFrom(d; y, x)"),
    (55, "entity(x) activity(x)"),
    (55, "used(a, x, -) wasAssociatedWith(b, g, a)"),
    (55, "alternateOf(x, y) wasInformedBy(a, y)"),
    (56, EMPTY + "hadMember(c, x)"),
    (56, EMPTY + "specializationOf(d, c) hadMember(d, x)"),
]
VALID = [
    f"activity(a, {T1}, -) activity(a, 2024-01-01T01:00:00+01:00, {T2})",
    f"activity(a, {T2}, {T1})",
    f"used(a, x, {T1}) used(a, x, {T2})",
    f"wasStartedBy(a, -, b, {T1}) wasStartedBy(a, -, c, {T2})",
    f"wasGeneratedBy(x, -, {T1}) wasGeneratedBy(x, -, {T2})",
    "wasGeneratedBy(g; x, a, -) wasGeneratedBy(h; x, b, -)",
    "wasDerivedFrom(y, x, a, -, -) wasGeneratedBy(g; y, a, -) wasInfluencedBy(g; y, a)",
    "actedOnBehalfOf(d; g, h, a) actedOnBehalfOf(d; g, h, -)",
    "wasInformedBy(a, b) wasInformedBy(b, a)",
    "wasStartedBy(a, x, -, -) wasGeneratedBy(x, a, -)",
    TWO + "wasEndedBy(a, y, -, -) wasGeneratedBy(x, a, -) wasDerivedFrom(y, x)",
    TWO + "wasInvalidatedBy(x, a, -) used(a, y, -) wasDerivedFrom(y, x)",
    "wasDerivedFrom(x, y) wasDerivedFrom(y, x)",
    "entity(x) agent(x) activity(a) agent(a)",
    "entity(x) bundle b activity(x) endBundle",
]


def check(text):
    return provtrack.validate(io.BytesIO(text.encode())).violations


def provn(body):
    return f"document default <http://example.org/> {body} endDocument"


def in_each_format(body):
    document = ProvDocument.deserialize(content=provn(body), format="provn")
    return [provn(body), *(document.serialize(format=each) for each in ("json", "xml", "jsonld"))]


@pytest.mark.parametrize(("number", "body"), INVALID)
def test_each_constraint_is_named_when_it_is_broken(number, body):
    for text in in_each_format(body):
        assert {violation.constraint for violation in check(text)} == {number}, text


@pytest.mark.parametrize("body", VALID)
def test_what_the_specification_allows_is_valid(body):
    assert [check(text) for text in in_each_format(body)] == [[]] * 4


@pytest.mark.parametrize(
    ("numbers", "body"),
    [
        ([], ":x prov:wasGeneratedBy :a; prov:qualifiedGeneration [prov:activity :a] ."),
        ([], ":x prov:wasAttributedTo :g; prov:qualifiedAttribution [a prov:Attribution] ."),
        ([], ":x a prov:Entity . :b { :x a prov:Activity }"),
        ([22], f':a prov:startedAtTime "{T1}", "{T2}" .'),
        ([23], ":a prov:qualifiedUsage :u . :u prov:entity :x, :y ."),
        ([42], ":x a prov:Plan; prov:wasRevisionOf :y . :a prov:generated :y . "
               ":y prov:qualifiedQuotation [prov:entity :x] ."),
        ([55], ":x a prov:Entity, prov:Activity ."),
        ([56], ":c a prov:EmptyCollection; prov:hadMember :x ."),
        ([None], ":x prov:qualifiedDerivation [a prov:Derivation] ."),
    ],
)  # fmt: skip
def test_turtle_is_checked_in_its_plain_and_qualified_forms(numbers, body):
    assert [violation.constraint for violation in check(TURTLE + body)] == numbers


@pytest.mark.parametrize(
    "text",
    [
        provn("wasAttributedTo(x, -)"),
        provn("used(-, x, -)"),
        '{"prefix": {"e": "urn:e:"}, "hadMember": {"_:m": {"prov:collection": "e:c"}}}',
        '{"@context": {"e": "urn:e:"}, "@graph": [{"@type": "Membership", "collection": "e:c"}]}',
    ],
)
def test_a_missing_mandatory_argument_is_a_violation(text):
    assert [violation.name for violation in check(text)] == ["mandatory-argument"]


def test_two_prefixes_for_one_namespace_name_the_same_thing():
    text = (
        '{"prefix": {"a": "urn:e:", "b": "urn:e:"}, "entity": {"a:x": {}}, "activity": {"b:x": {}}}'
    )
    assert [violation.constraint for violation in check(text)] == [55]


def test_two_bundles_may_not_share_an_id():
    bundle = '<bundleContent p:id="e:b"/>'
    prov = "http://www.w3.org/ns/prov#"
    text = f'<document xmlns="{prov}" xmlns:p="{prov}" xmlns:e="urn:e:">{bundle * 2}</document>'
    assert [violation.name for violation in check(text)] == ["distinct-bundles"]


def test_a_clash_shows_the_record_that_supplied_the_value():
    (violation,) = check(provn("used(u; a, -, -) used(u; a, x, -) used(u; a, y, -)"))
    assert {"used(u; a, x, -)", "used(u; a, y, -)"} <= {each.text for each in violation.records}


@pytest.mark.slow
def test_a_long_chain_is_valid_until_it_is_closed():
    n = 5000
    chain = " ".join(f"entity(e{i}) wasDerivedFrom(e{i + 1}, e{i})" for i in range(n))
    assert check(provn(chain)) == []
    (violation,) = check(provn(f"{chain} wasDerivedFrom(e0, e{n - 1})"))
    assert (violation.constraint, len(violation.records)) == (42, n)


@pytest.mark.slow
def test_the_corpus_verdicts_hold_but_for_the_documented_ones():
    paths = sorted(shared("prov-corpus/constraints").glob("*/*"))
    differing = {
        path.stem
        for path in paths
        if bool(provtrack.validate(path).violations) != (path.parent.name == "fail")
    }
    assert len(paths) == 166
    assert differing == {
        # Valid here: an entity is used at two times, and no constraint makes usages unique.
        "usage-fail5",
        "usage-fail7",
        # Valid here: by definition 4 a missing activity is unknown, not "none", and so it unifies.
        "delegation-fail4",
        # Invalid here: the responsible agent is mandatory, and another record cannot supply it.
        "delegation-success4",
    }


@pytest.mark.slow
def test_every_round_trip_case_gets_the_same_verdict_as_json_and_as_xml():
    for path in shared("prov-corpus/json").iterdir():
        with warnings.catch_warnings(record=True) as lost:
            warnings.simplefilter("always")
            xml = ProvDocument.deserialize(path).serialize(format="xml")
        direct = {violation.name for violation in provtrack.validate(path).violations}
        assert lost or direct == {violation.name for violation in check(xml)}, path
