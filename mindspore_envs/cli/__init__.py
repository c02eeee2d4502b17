"""The `mindspore-envs` command."""

import argparse
import json
import os
import sys
from typing import Any

from mindspore_envs.core.errors import EnvFailure

_EXAMPLE = """'{"g": 9.8}'"""


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        before, rest = text[max(0, error.pos - 20) : error.pos], text[error.pos : error.pos + 20]
        raise argparse.ArgumentTypeError(
            f"is not JSON at character {error.pos + 1}, between {before!r} and {rest!r}: "
            f"{error.msg.removesuffix(' at')}. JSON has true, false and null, double quotes, and "
            f"no comma after a last item, as in {_EXAMPLE}"
        ) from None
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(f"must be a JSON object, such as {_EXAMPLE}")
    return value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mindspore-envs", description="Try out an environment, or this machine."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        sub.add_argument("id", metavar="ID", help="a Gymnasium id, module:Id, or module:factory")
        sub.add_argument("--env-kwargs", type=_json_object, metavar="JSON", help="its arguments")
        return sub

    check = command("check", "print its spaces, and find its faults")
    check.add_argument("--steps", type=int, default=200, help="in each trial (default: 200)")
    check.add_argument("--backend", help="where the instances run (default: serial)")
    bench = command("bench", "time each backend and kind of inference, and print the lines to use")
    bench.add_argument("--num-envs", type=int, default=16, help="the batch size (default: 16)")
    bench.add_argument("--seconds", type=float, default=2.0, help="for each backend (default: 2)")
    summary = "check the library against NumPy on this machine, in about a minute"
    selftest = commands.add_parser("selftest", help=summary, description=f"C{summary[1:]}.")
    selftest.add_argument(
        "--device", choices=["CPU", "GPU", "Ascend"], help="where graphs run (default: MindSpore's)"
    )
    return parser


def main(arguments: list[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    # As `python -m` does, so that `module:factory` finds a file here.
    sys.path.insert(0, os.getcwd())
    # These load MindSpore, which `--help` need not wait for.
    from mindspore_envs.checking import check_env
    from mindspore_envs.cli.bench import bench
    from mindspore_envs.cli.selftest import selftest

    if args.command == "selftest":
        return 0 if selftest(args.device) else 1
    try:
        if args.command == "check":
            options = {"backend": args.backend, "env_kwargs": args.env_kwargs}
            return 1 if check_env(args.id, args.steps, **options) else 0
        bench(args.id, args.num_envs, args.seconds, args.env_kwargs)
    except (ValueError, TypeError, ImportError, EnvFailure) as error:
        print(f"mindspore-envs: {error}", file=sys.stderr)
        return 1
    return 0
