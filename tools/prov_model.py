"""Prints prov-model.svg. `make picture` runs it."""

import sys

from provtrack._exporters.pictures.svg import Arrow, Box, draw_svg

BOXES = [
    Box("save", "pt:Artifact", ["one save"]),
    Box("earlier", "pt:Artifact", ["the save before"]),
    Box("use", "pt:Input", ["one use"]),
    Box("content", "pt:Content", ["the same in every run"]),
    Box("rank", "pt:Rank", shape="activity"),
    Box("host", "pt:Host", shape="agent"),
    Box("attempt", "pt:Attempt", shape="activity"),
    Box("params", "pt:Parameters"),
    Box("param", "pt:Parameter"),
    Box("code", "pt:Code"),
    Box("environment", "pt:Environment"),
    Box("model", "pt:Model"),
    Box("user", "pt:User", shape="agent"),
    Box("software", "pt:Software", shape="agent"),
    Box("run", "pt:Run", shape="activity"),
    Box("parent", "pt:Run", ["its parent"], "activity"),
    Box("series", "pt:MetricSeries"),
    Box("energy", "pt:Energy"),
    Box("gap", "pt:Gap"),
    Box("alias", "pt:Alias", ["one move"]),
]
ARROWS = [
    Arrow("save", "earlier", "wasRevisionOf"),
    Arrow("save", "content", "specializationOf"),
    Arrow("save", "use", "wasDerivedFrom"),
    Arrow("save", "rank", "wasGeneratedBy"),
    Arrow("alias", "save", "wasDerivedFrom"),
    Arrow("use", "content", "specializationOf"),
    Arrow("rank", "use", "used"),
    Arrow("rank", "host", "wasAssociatedWith"),
    Arrow("rank", "attempt", "isPartOf", dashed=True),
    *(Arrow("attempt", used, "used") for used in ("params", "code", "environment", "model")),
    *(Arrow("attempt", agent, "wasAssociatedWith") for agent in ("user", "software")),
    Arrow("attempt", "run", "isPartOf", dashed=True),
    Arrow("gap", "attempt", "wasGeneratedBy"),
    Arrow("save", "params", "wasInfluencedBy"),
    Arrow("params", "param", "hadMember"),
    Arrow("run", "parent", "wasInformedBy"),
    *(Arrow(result, "run", "wasGeneratedBy") for result in ("series", "energy")),
]

if __name__ == "__main__":
    sys.stdout.write(draw_svg(BOXES, ARROWS))
