"""The functions of MuJoCo's C library, and a way to call one that survives its errors.

MuJoCo ends the process at an error, unless a handler jumps out of it, and it writes warnings to a
file. numba cannot express that jump, so the functions that make it are written for LLVM. So are
two that stop the clock of MuJoCo's profiler during our calls, since reading it takes a fifth of
a small model's step.
"""

import ctypes
import functools
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from mindspore_envs.compiled.mujoco_model import mujoco_package, unknown_version
from mindspore_envs.core.system import MUJOCO_LIBRARY, jump_functions

TRAP = np.dtype(
    [
        # The start of MuJoCo's `mjLogMessage`, which is zero until there is one that matters.
        *[("level", "i4"), ("topic", "i4"), ("text", "u1", 1016)],
        ("jump", "u1", 1024),  # Room for a `jmp_buf`.
        *[("listener", "i8"), ("row", "i8")],
        # What a function takes after the model and the data, and the number that it may return.
        *[("arguments", "i8", 7), ("result", "f8")],
    ]
)
# It is given the trap's row, and a message's level and text. It returns 1 if that is harmless.
LISTENER = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int32, ctypes.c_char_p)
_OFFSETS = {f"{name}_at": field[1] for name, field in (TRAP.fields or {}).items()}

_CODE = """
declare i32 @mindspore_envs_setjmp(i8*, i8*) returns_twice
declare void @mindspore_envs_longjmp(i8*, i32) noreturn
declare i8* @mindspore_envs_set_handler(i8*)
declare i8* @mindspore_envs_memmove(i8*, i8*, i64)
declare i8* @PyThread_tss_get(i64)
declare i32 @PyThread_tss_set(i64, i8*)

define i64 @word(i8* %trap, i64 %offset, i64 %index) {{
  %start = getelementptr i8, i8* %trap, i64 %offset
  %words = bitcast i8* %start to i64*
  %place = getelementptr i64, i64* %words, i64 %index
  %word = load i64, i64* %place
  ret i64 %word
}}

define void @handle(i32* %message) {{
  %level = load i32, i32* %message
  %matters = icmp sge i32 %level, {warning}
  br i1 %matters, label %ask, label %done
ask:
  %trap = call i8* @PyThread_tss_get(i64 {key})
  %source = bitcast i32* %message to i8*
  %text = getelementptr i8, i8* %source, i64 {text_at}
  %listener_word = call i64 @word(i8* %trap, i64 {listener_at}, i64 0)
  %listener = inttoptr i64 %listener_word to i64 (i64, i32, i8*)*
  %row = call i64 @word(i8* %trap, i64 {row_at}, i64 0)
  %verdict = call i64 %listener(i64 %row, i32 %level, i8* %text)
  %is_harmless = icmp eq i64 %verdict, 1
  br i1 %is_harmless, label %decide, label %find
find:
  %kept = bitcast i8* %trap to i32*
  %earlier = load i32, i32* %kept
  %is_first = icmp eq i32 %earlier, 0
  br i1 %is_first, label %keep, label %decide
keep:
  call i8* @mindspore_envs_memmove(i8* %trap, i8* %source, i64 {jump_at})
  br label %decide
decide:
  %is_error = icmp sge i32 %level, {error}
  br i1 %is_error, label %leave, label %done
leave:
  %jump = getelementptr i8, i8* %trap, i64 {jump_at}
  call void @mindspore_envs_longjmp(i8* %jump, i32 1)
  unreachable
done:
  ret void
}}

; A C function ignores the arguments that it does not declare.
define void @guard(i8* %trap, i8* %address, i8* %model, i8* %data) {{
  call i32 @PyThread_tss_set(i64 {key}, i8* %trap)
  %former = call i8* @mindspore_envs_set_handler(i8* bitcast (void (i32*)* @handle to i8*))
  %jump = getelementptr i8, i8* %trap, i64 {jump_at}
  %landed = call i32 @mindspore_envs_setjmp(i8* %jump, i8* null) returns_twice
  %is_start = icmp eq i32 %landed, 0
  br i1 %is_start, label %run, label %done
run:
  %a0 = call i64 @word(i8* %trap, i64 {arguments_at}, i64 0)
  %a1 = call i64 @word(i8* %trap, i64 {arguments_at}, i64 1)
  %a2 = call i64 @word(i8* %trap, i64 {arguments_at}, i64 2)
  %a3 = call i64 @word(i8* %trap, i64 {arguments_at}, i64 3)
  %a4 = call i64 @word(i8* %trap, i64 {arguments_at}, i64 4)
  %a5 = call i64 @word(i8* %trap, i64 {arguments_at}, i64 5)
  %a6 = call i64 @word(i8* %trap, i64 {arguments_at}, i64 6)
  %function = bitcast i8* %address to double (i8*, i8*, i64, i64, i64, i64, i64, i64, i64)*
  %result = call double %function(
    i8* %model, i8* %data, i64 %a0, i64 %a1, i64 %a2, i64 %a3, i64 %a4, i64 %a5, i64 %a6)
  %result_bytes = getelementptr i8, i8* %trap, i64 {result_at}
  %result_place = bitcast i8* %result_bytes to double*
  store double %result, double* %result_place
  br label %done
done:
  call i8* @mindspore_envs_set_handler(i8* %former)
  ret void
}}

; It is never null meanwhile, because another thread may be between a test of it and a call.
define double @no_time() {{
  ret double 0.0
}}

@parked = global double ()* @no_time
@callers = global i64 0

define void @move_clock(double ()** %from, double ()** %to) {{
  %source = bitcast double ()** %from to i64*
  %target = bitcast double ()** %to to i64*
  %stopped = ptrtoint double ()* @no_time to i64
  %seen = load atomic i64, i64* %source monotonic, align 8
  %is_there = icmp ne i64 %seen, %stopped
  br i1 %is_there, label %take, label %done
take:
  %clock = atomicrmw xchg i64* %source, i64 %stopped acq_rel
  %is_taken = icmp ne i64 %clock, %stopped
  br i1 %is_taken, label %put, label %done
put:
  store atomic i64 %clock, i64* %target release, align 8
  br label %done
done:
  ret void
}}

define void @stop_clock(double ()** %clock) {{
  atomicrmw add i64* @callers, i64 1 acq_rel
  call void @move_clock(double ()** %clock, double ()** @parked)
  ret void
}}

define void @start_clock(double ()** %clock) {{
  %callers = atomicrmw sub i64* @callers, i64 1 acq_rel
  %is_last = icmp eq i64 %callers, 1
  br i1 %is_last, label %start, label %done
start:
  call void @move_clock(double ()** @parked, double ()** %clock)
  br label %done
done:
  ret void
}}
"""


class Library:
    """MuJoCo's C library, with machine code that survives its errors.

    `guard(trap, function, model, data)` calls a function, and leaves its message in `trap`.
    """

    def __init__(self) -> None:
        mujoco = mujoco_package()
        self._version: str = mujoco.mj_versionString()
        path = Path(mujoco.__path__[0], MUJOCO_LIBRARY.format(version=self._version))
        if not path.exists():
            raise self.unknown(f"it has no {path}")
        self._library = ctypes.CDLL(str(path))
        levels = mujoco.mjtLogLevel
        warning, error = int(levels.mjLOG_WARNING), int(levels.mjLOG_ERROR)
        self._machine_code = self._compile(warning, error)
        # A warning is harmless, so it shows first that the handler reads messages rightly.
        self._check_report("mju_warning", warning)
        self._check_report("mju_error", error)

    def unknown(self, finding: str) -> ImportError:
        return unknown_version(self._version, finding)

    def address(self, name: str) -> int:
        """Return the address of one of MuJoCo's symbols, or of one of our guards and clocks."""
        if name in ("guard", "stop_clock", "start_clock"):
            return self._machine_code.get_function_address(name)
        if not hasattr(self._library, name):
            raise self.unknown(f"its library has no {name}")
        return address_of(getattr(self._library, name))

    def _compile(self, warning: int, error: int) -> llvm.ExecutionEngine:
        python = ctypes.pythonapi
        python.PyThread_tss_alloc.restype = ctypes.c_void_p
        key = python.PyThread_tss_alloc()
        if python.PyThread_tss_create(ctypes.c_void_p(key)):
            raise MemoryError
        setjmp, longjmp = jump_functions()
        symbols = {
            "mindspore_envs_setjmp": address_of(setjmp),
            "mindspore_envs_longjmp": address_of(longjmp),
            "mindspore_envs_set_handler": self.address("_mjPRIVATE_setTlsLogHandler"),
            "mindspore_envs_memmove": address_of(ctypes.memmove),
            "PyThread_tss_get": address_of(python.PyThread_tss_get),
            "PyThread_tss_set": address_of(python.PyThread_tss_set),
        }
        for name, address in symbols.items():
            llvm.add_symbol(name, address)
        code = _CODE.format(key=key, warning=warning, error=error, **_OFFSETS)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(code), machine)
        engine.finalize_object()
        return engine

    def _check_report(self, reporter: str, level: int) -> None:
        trap, text = np.zeros((), TRAP), ctypes.create_string_buffer(b"a trial")
        listener = LISTENER(lambda row, level, text: 0)
        trap["listener"] = address_of(listener)
        guard = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(self.address("guard"))
        guard(trap.ctypes.data, self.address(reporter), text, None)
        if trap["level"] != level or not trap["text"].tobytes().startswith(text.raw):
            raise self.unknown("its log messages have another layout")


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


library = functools.cache(Library)
