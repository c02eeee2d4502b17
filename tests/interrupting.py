"""Pressing Ctrl-C at a chosen line of the library."""

import itertools
import sys

from tests.support import ROOT

PACKAGE = str(ROOT / "mindspore_envs")


def in_package(code):
    return code.co_filename.startswith(PACKAGE)


def press_once():
    raise KeyboardInterrupt


def interrupted_at(line, function, is_traced=in_package, press=press_once):
    """Call `function`, and `press` after that many traced lines. Return whether it got so far."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if not is_traced(frame.f_code):
            return None
        if event == "line" and next(lines) == line:
            press()
        return trace

    former = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(former)
    return False
