"""Ctrl-C, wherever it lands."""

from __future__ import annotations

import _thread
import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

_DELAY = 0.05  # seconds, in which the callback ends


@contextlib.contextmanager
def never_lost() -> Iterator[None]:
    """Python drops an interrupt in a finaliser or in a callback from C, of which compiling kernels makes many.

    It is sent again, and also stands for any fault that the unfinished callback causes meanwhile.
    """
    usual_hook = sys.unraisablehook
    resent: list[threading.Timer] = []

    def resend(lost: Any) -> None:
        if lost.exc_type is not KeyboardInterrupt:
            usual_hook(lost)
            return
        resent.append(threading.Timer(_DELAY, _thread.interrupt_main))
        resent[-1].start()

    sys.unraisablehook = resend
    try:
        yield
    finally:
        sys.unraisablehook = usual_hook
        for timer in resent:
            timer.cancel()
        if resent:
            raise KeyboardInterrupt
