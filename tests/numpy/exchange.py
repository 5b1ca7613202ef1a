"""Sends NumPy's arrays through wengert and back by DLPack. Its argument is the library built from bridge.rs."""

import ctypes
import sys
from typing import Any

import numpy as np

bridge = ctypes.PyDLL(sys.argv[1]).bridge
bridge.argtypes, bridge.restype = [ctypes.c_void_p, ctypes.c_bool, ctypes.c_char], ctypes.c_void_p
api = ctypes.pythonapi
api.PyCapsule_GetPointer.argtypes = api.PyCapsule_SetName.argtypes = [ctypes.py_object, ctypes.c_char_p]
api.PyCapsule_GetPointer.restype = ctypes.c_void_p
api.PyCapsule_New.argtypes, api.PyCapsule_New.restype = [ctypes.c_void_p] * 3, ctypes.py_object

# A capsule keeps a pointer to its name, so these must live for good.
NAMES = {False: (b"dltensor_versioned", b"used_dltensor_versioned"), True: (b"dltensor", b"used_dltensor")}


class Exported:
    """What `np.from_dlpack` takes."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: object) -> object:
        return self.capsule


def through(x: Any, is_legacy: bool, action: bytes) -> Any:
    """The array that wengert gives back for `x`, or None if it refuses."""
    name, used = NAMES[is_legacy]
    capsule = x.__dlpack__(max_version=None if is_legacy else (1, 0))
    pointer = api.PyCapsule_GetPointer(capsule, name)
    api.PyCapsule_SetName(capsule, used)
    result = bridge(pointer, is_legacy, action)
    exported: Any = result and Exported(api.PyCapsule_New(result, name, None))
    return np.from_dlpack(exported) if exported else None


def check(x: Any, is_legacy: bool) -> None:
    references = sys.getrefcount(x)
    same, copy = through(x, is_legacy, b"="), through(x, is_legacy, b"c")
    for y in (same, copy):
        assert y.dtype == x.dtype and y.shape == x.shape and np.array_equal(y, x) and not y.flags.writeable
    is_shared = x.size > 0 and x.flags.aligned and min(x.strides, default=0) >= 0
    assert np.shares_memory(same, x) == is_shared and not np.shares_memory(copy, x)
    # NumPy's deleter gives back one reference, so these show that it has run once, after the last user.
    assert sys.getrefcount(x) == references + is_shared
    del same, y
    assert sys.getrefcount(x) == references
    assert x.dtype == bool or np.array_equal(through(x, is_legacy, b"+"), x + x)


def main() -> None:
    count = 0
    for is_legacy in (False, True):
        for dtype in ("f2", "f4", "f8", "c8", "c16", "u1", "i4", "i8", "?"):
            x = (np.arange(24) % 5).astype(dtype).reshape(4, 3, 2)
            misaligned = np.frombuffer(bytearray(b"\0" + x.tobytes()), dtype, offset=1)
            for view in (x, x.T, x[1:, ::2], x[::-1], x[:, :1], x[:, :0], x[2, 1, 1, ...], misaligned):
                check(view, is_legacy)
                count += 1
        for refused in (np.ones(2, np.int8), np.ones(2, np.uint16)):
            references = sys.getrefcount(refused)
            assert through(refused, is_legacy, b"=") is None and sys.getrefcount(refused) == references
    check(np.broadcast_to(np.arange(3.0), (4, 3)), False)
    print(f"{count + 1} arrays went through DLPack and back")


main()
