site_name: mindspore_envs
strict: true
hooks: [tools/site_pages.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
not_in_nav: reference/*
nav:
  - Start: [index.md, tutorial.md, concepts.md]
  - Use a simulator: [environments.md, simulators.md, batches.md, wrappers.md, starcraft.md, torcs.md]
  - Write an environment: [custom-environments.md, compiled.md, mujoco.md, robot.md, writing-wrappers.md]
  - Collect: [rollouts.md, actors.md, heads.md, policies.md]
  - Train: [training.md, modes.md, mindspore.md, pytorch.md, replay.md, trainers.md]
  - Plan: [planning.md]
  - Scale out: [backends.md, ranks.md, accelerators.md]
  - Save: [resuming.md]
  - Reference:
      - api.md
      - troubleshooting.md
      - support.md
      - migrating.md
      - benchmarks.md
      - architecture.md
      - CHANGELOG.md
      - CONTRIBUTING.md
