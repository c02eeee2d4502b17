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
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            filters: ["!^_"]
nav:
  - Start: [index.md, tutorial.md, concepts.md]
  - Use a simulator: [environments.md, simulators.md, batches.md, wrappers.md, starcraft.md, torcs.md]
  - Write an environment: [custom-environments.md, compiled.md, mujoco.md, writing-wrappers.md]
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
