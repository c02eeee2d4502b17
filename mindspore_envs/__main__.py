"""`python -m mindspore_envs` is the `mindspore-envs` command."""

from mindspore_envs.cli import main

raise SystemExit(main())
