"""Changing an event so that its own checksum does not show it."""

import zlib


def with_new_crc(line):
    checked = line[: line.rindex(b',"crc":')]
    return checked + b',"crc":"%08x"}\n' % zlib.crc32(checked)
