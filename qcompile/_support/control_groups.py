"""Find the Linux control groups whose limits bind this process."""

import contextlib
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")


def group_folders(controller: str) -> list[Path]:
    """The folders of the process's own group and of those above it, for a controller such as "cpu".

    They are listed for both versions of control groups, so some of them do not exist.
    """
    mounts = {"": _ROOT, controller: _ROOT / controller}  # a line of version 2 has "" for its controllers
    folders = list(mounts.values())
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for name in mounts.keys() & controllers.split(","):
                folders += [mounts[name] / each for each in (group, *group.parents)]
    return list(dict.fromkeys(folders))
