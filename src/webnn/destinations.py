"""Writes files so that none is lost: only the one that the user named is replaced, and only by a whole one."""

import errno
import hashlib
import mmap
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# On Windows, a file that was made in a private folder stays private wherever it is moved to.
_DRAFTS_MODE = 0o777 if sys.platform == "win32" else 0o700
_RECEIPTS = ".webnn-receipts"


def receipt(companion: Path) -> str:
    """What a file says of one that is written beside it, so that a later export may replace both."""
    with companion.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"written with the file whose SHA-256 is {digest}"


def check_destination(path: Path, sources: Collection[Path] = ()) -> None:
    """Raises unless `path` can be written without harm to `sources`, the files that are being read."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f'cannot write "{path}": there is no folder "{path.parent}"')
    if not path.exists():
        return
    for source in sources:
        if any(place.exists() and path.samefile(place) for place in (source, *source.resolve().parents)):
            raise FileExistsError(f'cannot write "{path}": that would replace "{source}", which is being read')
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


@contextmanager
def replacing(path: Path, sources: Collection[Path] = ()) -> Iterator[Path]:
    """Gives a name to write to, in an empty folder. All that is then there moves beside `path`, or nothing does."""
    check_destination(path, sources)
    (folder := path.parent / f".webnn-{os.urandom(4).hex()}").mkdir(_DRAFTS_MODE)
    try:
        draft, aside = folder / "new" / path.name, folder / "old"
        draft.parent.mkdir()
        aside.mkdir()
        yield draft
        companions = sorted(set(draft.parent.iterdir()) - {draft})
        for companion in companions:
            _check_companion(companion, path, sources)
        _move_in([*companions, draft], path.parent, aside)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Like `replacing`, for one file. As with a shell's `>`, a link is followed, and a pipe or a device written to."""
    if path.exists() and not path.is_file():
        yield path
        return
    with replacing(path.resolve() if path.is_symlink() else path) as draft:
        yield draft


@contextmanager
def filling(folder: Path, sources: Collection[Path] = ()) -> Iterator[Path]:
    """Gives an empty folder to write to. All that is then there moves into `folder`, or nothing does.

    Of what `folder` holds, it replaces only files that came there in this way, and have not been changed since.
    """
    if os.path.lexists(folder) and not folder.is_dir():
        raise NotADirectoryError(f'cannot write into "{folder}": it is not a folder')
    made = [place for place in (folder, *folder.parents) if not place.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with replacing(record := folder / _RECEIPTS, sources) as draft:
            yield draft.parent
            lines = record.read_text("utf-8", "replace").splitlines() if record.exists() else []
            receipts = {name: text for name, _, text in (line.partition(": ") for line in lines)}
            for new in draft.parent.iterdir():
                check_destination(old := folder / new.name, sources)
                earlier, receipts[new.name] = receipts.get(new.name), receipt(new)
                if os.path.lexists(old) and not (old.is_file() and receipt(old) in (earlier, receipts[new.name])):
                    raise FileExistsError(
                        f'cannot write "{old}": what is there was not written by webnn, or has been changed since; '
                        "move it away, or choose another folder"
                    )
            draft.write_text("".join(f"{name}: {text}\n" for name, text in sorted(receipts.items())), "utf-8")
    except BaseException:
        for place in made:
            with suppress(OSError):
                place.rmdir()
        raise


def _check_companion(new: Path, named: Path, sources: Collection[Path]) -> None:
    check_destination(old := named.with_name(new.name), sources)
    if not os.path.lexists(old):
        return
    if not old.is_file() or not ((known := receipt(old)) == receipt(new) or _holds(named, known)):
        raise FileExistsError(
            f'cannot write "{named}": it needs "{old}" beside it, and what is there was not written with it, '
            "or has been changed since; move that away, or choose another name"
        )


def _holds(path: Path, text: str) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text.encode()) >= 0


def _move_in(files: list[Path], folder: Path, aside: Path) -> None:
    """The last file is the named one. It goes in at a stroke, unless it is a folder."""
    for file in files:
        if (old := folder / file.name).is_dir() and not file.is_dir():
            raise IsADirectoryError(f'cannot write "{old}": it is a folder')
        if old.is_file() and file.is_file():
            shutil.copymode(old, file)
    done: list[tuple[Path, Path]] = []
    try:
        for file in files:
            target = folder / file.name
            moves = [(file, target)]
            if target.exists() and (file is not files[-1] or file.is_dir()):
                moves.insert(0, (target, aside / file.name))
            for source, place in moves:
                os.replace(source, place)
                done.append((source, place))
    except BaseException:
        for source, place in reversed(done):
            os.replace(place, source)
        raise
