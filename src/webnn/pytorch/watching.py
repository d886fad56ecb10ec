"""Notices any change to a tensor's contents, mostly without reading them.

A tensor's version counter misses writes through `.data` and `.numpy()`. So its storage is marked as copy-on-write,
with no second owner. PyTorch takes that mark off, and copies nothing, whenever it hands out a pointer to write through.
Memory to which such a pointer may be out already cannot be marked, and is hashed each time.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary, WeakSet, ref

import numpy as np
import torch

from webnn.concurrency import STARTING
from webnn.ir import Array
from webnn.pytorch.tensors import as_array, oddity
from webnn.runtime.blobs import digest_of

_is_marked = torch._C._is_cow_tensor


_marked: WeakKeyDictionary[torch.UntypedStorage, dict[object, str]] = WeakKeyDictionary()
"""The digests of a storage's views, which hold while it keeps its mark."""
_sharers: WeakKeyDictionary[torch.UntypedStorage, tuple[int, list[ref[torch.Tensor]]]] = WeakKeyDictionary()
"""How many tensors a storage had at the last search, and those that were found."""
_examined: WeakSet[torch.UntypedStorage] = WeakSet()
_markings = 0
"""Counts the marks that were set, since one that is set again hides a write from every other watch."""


class Watch:
    """The contents that some tensors had when it was made."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._markings, self._strides = -1, list[tuple[int, ...]]()
        self.digests = self._look(tensors)

    def finds_same(self, tensors: Sequence[torch.Tensor]) -> bool:
        """`tensors` have the addresses, shapes and data types of the first ones."""
        is_untouched = self._markings == _markings and all(map(_is_marked, tensors))
        if is_untouched and self._strides == list(map(torch.Tensor.stride, tensors)):
            return True
        if self._look(tensors) == self.digests:
            return True
        self._markings = -1
        return False

    def _look(self, tensors: Sequence[torch.Tensor]) -> list[str]:
        with STARTING:
            _find_sharers(tensors)
            _leave_mapped_files(tensors)
            digests = list(map(_digest, tensors))
            self._markings = _markings
        self._strides = list(map(torch.Tensor.stride, tensors))
        return digests


def array_digest(array: Array) -> str:
    return digest_of(np.ascontiguousarray(array).reshape(-1).view(np.uint8))


def _digest(tensor: torch.Tensor) -> str:
    global _markings
    storage = tensor.untyped_storage()
    if not _is_marked(tensor) or storage not in _marked:
        if not _mark(tensor):
            return array_digest(as_array(tensor))
        _marked[storage] = {}
        _markings += 1
    known, view = _marked[storage], (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype)
    if view not in known:
        known[view] = array_digest(as_array(tensor))
    return known[view]


def _mark(tensor: torch.Tensor) -> bool:
    if not _is_lent(tensor):
        with suppress(RuntimeError):  # The memory belongs to NumPy, to a file or to several processes.
            torch._lazy_clone(tensor.detach())
    return bool(_is_marked(tensor))


def _is_lent(tensor: torch.Tensor) -> bool:
    """Whether an array may be looking at it. Such an array holds one of the storage's tensors."""
    storage, count = tensor.untyped_storage(), _count_sharers(tensor)
    if count == 1:
        sharers = [tensor]
    elif storage.resizable():
        sharers = _known_sharers(storage)
    else:  # PyTorch fixes the size of what it lends to NumPy.
        return True
    return len(sharers) < count or any(each._use_count() > 1 for each in sharers)  # DLPack leaves no other sign.


def _count_sharers(tensor: torch.Tensor) -> int:
    """The storage's own Python object holds it too."""
    return int(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata)) - 1


def _known_sharers(storage: torch.UntypedStorage) -> list[torch.Tensor]:
    alive = (each() for each in _sharers.get(storage, (0, []))[1])
    return [each for each in alive if each is not None and each.untyped_storage() is storage]


def _find_sharers(tensors: Sequence[torch.Tensor]) -> None:
    """A storage does not know its tensors, such as those of a `state_dict` that the user keeps."""
    wanted = {}
    for tensor in tensors:
        storage, count = tensor.untyped_storage(), _count_sharers(tensor)
        searched_at, found = _sharers.get(storage, (0, []))
        is_known = searched_at == count and len(_known_sharers(storage)) == len(found)
        if count > 1 and storage.resizable() and not _is_marked(tensor) and not is_known:
            wanted[storage] = _sharers[storage] = count, list[ref[torch.Tensor]]()
    for each in gc.get_objects() if wanted else ():
        is_plain = issubclass(type(each), torch.Tensor) and not oddity(each) and torch._C._has_storage(each)
        if is_plain and each.untyped_storage() in wanted:
            wanted[each.untyped_storage()][1].append(ref(each))


def _leave_mapped_files(tensors: Sequence[torch.Tensor]) -> None:
    """Weights from safetensors lie in a private mapping of their file, which cannot be marked. A copy can be."""
    new = [tensor for tensor in tensors if tensor.untyped_storage() not in _examined and not _is_lent(tensor)]
    _examined.update(tensor.untyped_storage() for tensor in new)
    foreign = [tensor for tensor in new if not tensor.untyped_storage().resizable()]
    if foreign and sys.platform == "linux":
        mappings = _private_file_mappings()
        for tensor in foreign:
            address, storage = tensor.const_data_ptr(), tensor.untyped_storage()
            if any(address in mapping for mapping in mappings):
                storage._swap_data_ptr_(storage.clone())


def _private_file_mappings() -> list[range]:
    mappings = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, _, _, inode, *_ = line.split()
        if permissions == b"rw-p" and int(inode):
            start, end = addresses.split(b"-")
            mappings.append(range(int(start, 16), int(end, 16)))
    return mappings
