"""The program that first_run.py starts. It imports neither torch nor npu_ops.

It reads its task from stdin, and writes a line of JSON when it has opened the device, and then for
each kernel: what that did wrong, or "" for a pass.
"""

import ctypes
import json
import os
import pickle
import sys


def main() -> None:
    runtime_path, device, binaries = pickle.load(sys.stdin.buffer)
    report = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # CANN may log to stdout

    runtime = ctypes.CDLL(runtime_path)
    runtime.npu_ops_open_card.restype = ctypes.c_bool
    runtime.npu_ops_first_run.restype = ctypes.c_char_p
    if not runtime.npu_ops_open_card(device):
        return
    print(json.dumps("open"), file=report)
    for library, name, binary in binaries:
        size = ctypes.c_size_t(len(binary))
        fault = runtime.npu_ops_first_run(device, library, name.encode(), binary, size)
        if fault is None:
            return
        print(json.dumps(fault.decode(errors="replace")), file=report)
        if fault:
            return


if __name__ == "__main__":
    main()
    os._exit(0)  # CANN's exit handlers could wait for a kernel that hangs
