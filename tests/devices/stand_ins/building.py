"""Building the shared libraries that take the place of a vendor's."""

import fcntl
import hashlib
import importlib.metadata
import importlib.util
import inspect
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
MINDSPORE = Path(importlib.util.find_spec("mindspore").origin).parent

# The body of a function that has nothing to do, and reports success.
SUCCEED = "xorl %eax, %eax; ret"


def built(vendor, build):
    """The folder that `build(folder)` has filled, once for each state of its sources."""
    digest = hashlib.sha256(importlib.metadata.version("mindspore").encode())
    recipes = [Path(__file__), Path(inspect.getfile(build))]
    for source in [*recipes, HERE / "dispatch.c", *sorted(HERE.glob(f"{vendor}/*.cc"))]:
        digest.update(source.read_bytes())
    folder = ROOT / "build" / "stand_ins" / f"{vendor}-{digest.hexdigest()[:16]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / f"{vendor}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / "ready").touch()
    return folder


def tool(*command, text=None):
    """Run a program of the toolchain with `text` as its input, and give what it prints."""
    if not shutil.which(command[0]):
        raise SystemExit(f"The stand-ins need {command[0]}. Install g++ and binutils.")
    done = subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def symbols(library, which):
    """The names of a shared library's "defined" or "undefined" symbols, without their versions."""
    lines = tool("nm", "--dynamic", f"--{which}-only", library).splitlines()
    return {line.split()[-1].partition("@")[0] for line in lines}


def stub_library(path, served, bodies, sources=()):
    """Write a library of stubs.

    A call of a symbol in `served` goes to the server. `bodies` maps other symbols to their
    assembly, such as `SUCCEED`. `sources` are further files of C or C++.
    """
    lines = ['.section .note.GNU-stack, "", @progbits']
    for number, name in enumerate(sorted({*served, *bodies})):
        # No argument is passed in r11, so it can carry the name.
        body = bodies.get(name, f"leaq .Lname{number}(%rip), %r11; jmp stand_in_enter")
        lines += [".section .rodata", f'.Lname{number}: .string "{name}"']
        lines += [".text", f".globl {name}", f".type {name}, @function", f"{name}: {body}"]
    path.parent.mkdir(parents=True, exist_ok=True)
    stubs = path.with_name("stubs.s")
    stubs.write_text("\n".join(lines) + "\n")
    files = [stubs, HERE / "dispatch.c", *sources]
    _link(path, "-O1", "-pthread", *files, "-Wl,--as-needed", "-lstdc++")


def empty_library(path, needs=None, version=None):
    """Write a library with no symbols, for a name that the loader must find.

    `dlsym` on it finds the symbols of the library that it `needs`. `version` is a version of
    symbols that a plug-in expects it to declare.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    options = ["-Wl,--no-as-needed", needs] if needs else []
    if version:
        script = path.with_name(f"{path.name}.map")
        script.write_text(f"{version} {{}};\n")
        options.append(f"-Wl,--version-script={script}")
    _link(path, *options, "-x", "c", "/dev/null")


def _link(path, *arguments):
    tool("gcc", "-shared", "-fPIC", "-o", path, f"-Wl,-soname,{path.name}", *arguments)
