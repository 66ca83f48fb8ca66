"""Sees the files that native code and child programs open, which raise no audit event. Linux only.

Each followed process asks the kernel for the events in the project's folders (`folders`,
`notify`), and turns them into reads and writes (`uses`). Those that the kernel says are its own go
on record. The others go on record only if they can be tied to a program that it started
(`programs`, by `processes` and `mentions`). They are gaps if such a program may have caused them
and no followed process has claimed them (`claims`). `observer` joins these parts.
"""
