"""What the tests of every format look at."""

from tests.support import rows


def outcomes(results):
    return [result["outcome"] for result in results]


def points(view, *names, **filters):
    return rows(view.metrics(*names, **filters), "step", "value")


def notices(view):
    return " ".join(view.describe()["notices"])


def snapshot(folder):
    """Every name, byte and time of change under a folder."""
    return {
        str(path): (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }
