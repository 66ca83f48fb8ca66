"""A checker for W3C PROV-CONSTRAINTS. `check.check_source` is the way in.

By the numbers of the specification:

- Definitions 1 to 4: a missing id or argument, or a blank node, is an existential variable. A
  missing plan, or activity of a derivation, stays "none".
- Inferences 11 and 15 take part in unification. 7 to 10, 13, 19 and 21 supply events, and carry
  types and order along specializations. The others cannot change a verdict, and are not drawn.
- Constraints 22 to 29 are applied by unification, to a fixed point, in `normalise`. Times are
  compared as instants, and one with a zone never equals one without.
- 30 to 49 are in `check`, which shows one cycle of each set that overlap, as constraint 42.
- 50 to 56 are there too. A conflict of types is reported as 55.

Three rules have no number. `mandatory-argument` is PROV-DM's; in RDF, a qualified node that no
resource points to is ignored. `distinct-bundles` forbids two bundles of one id, which in PROV-N and
PROV-JSONLD is unreadable instead. `unique-mention` is from the PROV-Links note.
"""
