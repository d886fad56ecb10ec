"""Tells whether another user could have written a file, or put it where it is."""

import os
import stat
import sys
from pathlib import Path


def is_private_folder(folder: Path) -> bool:
    """Whether all that leads to `folder`, which is absolute, is safe from other users, through links as well."""
    return all(_is_private_way(path) for path in (folder, *folder.parents)) and is_private(folder.stat())


def _is_private_way(path: Path) -> bool:
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        path.stat()  # Raises for a loop of links.
        target = path.parent / path.readlink()
        return _is_trusted(status.st_uid) and all(map(_is_private_way, (target, *target.parents)))
    # In a sticky folder, such as /tmp, others can add names but not replace ours.
    return _is_trusted(status.st_uid) if status.st_mode & stat.S_ISVTX else is_private(status)


if sys.platform == "win32":

    def is_private(status: os.stat_result) -> bool:
        """Windows keeps a user's profile folder private, and its access lists do not show in `status`."""
        return True

    def _is_trusted(user: int) -> bool:
        return True

else:
    import grp
    import pwd

    def is_private(status: os.stat_result) -> bool:
        is_shared = status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and not _is_personal(status))
        return _is_trusted(status.st_uid) and not is_shared

    def _is_trusted(user: int) -> bool:
        """Whoever owns the system or this installation could change the code that runs here anyway."""
        return user in (0, os.geteuid(), os.stat("/").st_uid, os.stat(__file__).st_uid)

    def _is_personal(status: os.stat_result) -> bool:
        """Whether the group is just its owner, as on systems whose umask is 002. Containers put anyone in group 0."""
        try:
            group, owner = grp.getgrgid(status.st_gid), pwd.getpwuid(status.st_uid).pw_name
        except KeyError:
            return False
        return status.st_gid != 0 and group.gr_name == owner and set(group.gr_mem) <= {owner}
