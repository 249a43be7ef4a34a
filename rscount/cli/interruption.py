"""Ctrl-C ends the program within two seconds, whatever it is doing."""

import os
import signal
import socket
import threading
import time

INTERRUPTED = 130
_GRACE_SECONDS = 1.2


interrupted = threading.Event()


def _raise_once(*_: object) -> None:
    if not interrupted.is_set():  # A second Ctrl-C must not break into the clean-up.
        interrupted.set()
        raise KeyboardInterrupt


def exit_promptly_on_interrupt() -> None:
    """Python raises KeyboardInterrupt only between calls into GDAL or torch, which can be long.

    A thread ends the process if that takes too long. Outputs are safe against any sudden end.
    """
    signal.signal(signal.SIGINT, _raise_once)
    # Windows can wake only through a socket. The pair is local to this process.
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach(), warn_on_full_buffer=False)

    def watch() -> None:
        while signal.SIGINT not in receiver.recv(16):
            pass
        time.sleep(_GRACE_SECONDS)
        os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()
