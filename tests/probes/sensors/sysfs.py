"""Stand-ins for the kernel's trees of small files."""


def write_tree(root, files):
    """Each file appears whole, as the kernel's do."""
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (draft := path.with_name("draft")).write_text(f"{text}\n")
        draft.replace(path)


def zone(folder, name, joules=None, range_joules=1000):
    """A powercap zone. With no joules, its counter cannot be read."""
    files = {"name": name, "max_energy_range_uj": range_joules * 10**6}
    files |= {} if joules is None else {"energy_uj": joules * 10**6}
    return {f"{folder}/{file}": text for file, text in files.items()}
