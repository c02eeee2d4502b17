#!/bin/bash
# Run the contract suite on another system's Python, from x86 Linux: Windows under Wine, or ARM Linux under QEMU.
#
#     tools/other_system.sh windows|arm [more arguments for pytest]
#
# It needs micromamba, uv, and these packages of Debian or Ubuntu:
#     windows: wine wine64
#     arm:     qemu-user-static libc6-arm64-cross
# The first run installs that system's Python and packages into .venv-windows or .venv-arm.
set -euo pipefail
cd "$(dirname "$0")/.."
system=${1:?Name a system: windows or arm}
shift
home=$PWD/.venv-$system
prefix=$home/python

install() { # conda's name for the system, uv's name for it, the folder of packages, more packages
    [ "$home/ready" -nt pyproject.toml ] && return
    [ -d "$prefix" ] || micromamba create --quiet --yes --prefix "$prefix" --platform "$1" \
        --override-channels --channel conda-forge python=3.11
    uv pip install --quiet --python-version 3.11 --python-platform "$2" --target "$prefix/$3" \
        --requirements pyproject.toml --extra compiled --extra host \
        pytest pytest-timeout "${@:4}"
    touch "$home/ready"
}

case $system in
windows)
    # Later releases of safetensors need a library that Wine 8 lacks.
    install win-64 x86_64-pc-windows-msvc Lib/site-packages safetensors==0.4.2
    export WINEPREFIX=$home/wine WINEDEBUG=-all
    # No dialogs, and Microsoft's C++ runtime: with Wine's, an exception in a graph crashes MindSpore.
    export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;msvcp140,msvcp140_2,vcruntime140,vcruntime140_1=n"
    python=(wine "$prefix/python.exe")
    ;;
arm)
    CONDA_OVERRIDE_GLIBC=2.34 install linux-aarch64 aarch64-manylinux_2_34 lib/python3.11/site-packages
    ln -sf libbz2.so.1.0 "$prefix/lib/libbz2.so.1" # MindSpore asks for it by this name.
    # Python takes this file for its executable, and so starts its workers under QEMU too.
    python=("$prefix/bin/emulated-python")
    cat >"$python" <<'END'
#!/bin/sh
exec qemu-aarch64-static -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="${0%/*}/../lib" \
    -0 "$0" "${0%/*}/python3.11" "$@"
END
    chmod +x "$python"
    # Emulation is slow, so only a part runs. ONNX Runtime crashes under it, hence no host inference.
    part="test_contract.py and not (vector or interpreted or inference)"
    set -- -k "($part) or test_stored_formats.py or test_saved.py" "$@"
    ;;
*)
    echo "Unknown system $system. Name windows or arm." >&2
    exit 2
    ;;
esac

# Without bytecode on disk, each worker would compile all that it imports.
unset PYTHONDONTWRITEBYTECODE
# Wine's Python refuses some kinds of standard streams, and takes pipes.
true | "${python[@]}" -m pytest -m contract --timeout 3600 "$@" 2>&1 | cat
