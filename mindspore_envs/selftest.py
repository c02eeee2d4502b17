"""`python -m mindspore_envs.selftest` is `mindspore-envs selftest`."""

import sys

from mindspore_envs.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["selftest", *sys.argv[1:]]))
