"""Waits for the command, so that each signal reaches it once and never ends `npu-ops` first.

The command stays in our process group, so job control and SIGKILL to the group need nothing of us.
A signal does not say whether it was sent to that group, and so has reached the command already. An
idle third member of the group is asked: Linux signals a group's newest members first.
"""

import os
import signal
import subprocess
import sys

_JOB_CONTROL = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT}
_AWAITED = signal.valid_signals() - _JOB_CONTROL - {signal.SIGPIPE}

# Names the sender of each signal that it is asked about. It inherits them blocked.
_WITNESS = """
import signal, sys
for number in sys.stdin:
    seen = signal.sigtimedwait([int(number)], 0)
    print(seen and seen.si_pid, flush=True)
"""


def _also_received(witness: "subprocess.Popen[bytes]", received: signal.struct_siginfo) -> bool:
    assert witness.stdin
    assert witness.stdout
    try:
        witness.stdin.write(b"%d\n" % received.si_signo)
    except BrokenPipeError:
        return False
    return witness.stdout.readline() == b"%d\n" % received.si_pid


def run_to_end(command: list[str], environment: dict[str, str]) -> int:
    """The command's status, as a shell would give it."""
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, the status is lost
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)

    def restore() -> None:
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=restore)
        # Started second, so that it cannot have seen a signal that the command missed.
        pipe, idle = subprocess.PIPE, [sys.executable, "-ISc", _WITNESS]
        with subprocess.Popen(idle, bufsize=0, stdin=pipe, stdout=pipe) as witness:
            while child.poll() is None:
                received = signal.sigwaitinfo(_AWAITED)
                if received.si_signo == signal.SIGCHLD:
                    continue
                # Some commands, such as `timeout`, leave the group.
                if not _also_received(witness, received) or os.getpgid(child.pid) != os.getpgrp():
                    child.send_signal(received.si_signo)
        while signal.sigtimedwait(_AWAITED, 0):
            pass
    finally:
        restore()
    return child.returncode if child.returncode >= 0 else 128 - child.returncode
