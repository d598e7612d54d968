site_name: cestlearn
site_description: Fitting, learned maps and shorter protocols for CEST MRI
strict: true
use_directory_urls: false # The built pages also open from disk.
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [README.md, CHANGELOG.md, cestlearn]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # It would come from the network. Pygments colours the code instead.
  navigation_depth: 3
extra_css: [manual.css, pygments.css]

markdown_extensions:
  - toc: { permalink: "#" }
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { warnings: false } # One entry may describe several arguments.
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

# hooks.py makes index.md, changelog.md, commands.md and the pages under api/.
nav:
  - Start: index.md
  - Tutorials:
      - tutorial-scan.md
      - tutorial-study.md
      - tutorial-protocol.md
  - Fit scans:
      - your-data.md
      - scanner-files.md
      - choosing-pools.md
      - fit-methods.md
      - signal-models.md
      - bloch-mcconnell.md
      - contrasts.md
      - motion.md
      - quality.md
  - See the results:
      - regions.md
      - viewer.md
      - figures.md
  - Train models:
      - experiments.md
      - shorter-scans.md
      - lesions.md
      - trust.md
      - networks.md
      - matrices.md
      - sweeps.md
      - large-studies.md
      - analyses.md
  - Use Python:
      - python.md
      - spectra.md
      - pytorch.md
  - Look up:
      - glossary.md
      - commands.md
      - API reference:
          - api/scans.md
          - api/figures.md
          - api/spectra.md
          - api/physics.md
          - api/experiments.md
          - api/models.md
          - api/extending.md
      - methods.md
      - benchmarks.md
      - architecture.md
      - changelog.md
