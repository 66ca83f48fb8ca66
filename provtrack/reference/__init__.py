"""The reference training loop, written to be copied. It uses only provtrack's public names.

`digits` is the loop, `group` joins its ranks, and `launch` starts them for `provtrack demo`.
`demo` plants what the analyses should find, and suggests commands; leave it out of a copy.

Copy it rather than import it: none of its own names is public, and any release may change them.
"""

__all__: list[str] = []
