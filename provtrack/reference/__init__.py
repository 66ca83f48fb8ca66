"""The reference training loop, written to be copied. It uses only provtrack's public names.

`digits` is the loop, `group` joins its ranks, and `launch` starts them for `provtrack demo`.
`faults` plants what the analyses should find; leave it out of a copy.

Copy it rather than import it: none of its own names is public, and any release may change them.
"""

__all__: list[str] = []
