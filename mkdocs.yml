site_name: forest_lens
theme:
  name: material
  font: false
  features: [content.code.copy]
exclude_docs: "*.py"
hooks: [docs/api.py]
markdown_extensions: [pymdownx.superfences, tables]
validation: {omitted_files: warn, anchors: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_toc_entry: false
            show_source: false
            show_bases: false
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - Getting started: index.md
  - Whole jobs:
      - Signing off a classifier: sign-off.md
      - Filing rates: rate-filing.md
      - A small study: small-study.md
  - What has it learned?:
      - Where does it split?: splits.md
      - What matters?: importance.md
      - What is the effect?: effects.md
      - What interacts?: interactions.md
  - Should I rely on it?:
      - Can I trust it?: audit.md
      - How good is it?: performance.md
      - What changes if I replace it?: comparing.md
      - What do the figures rest on?: evidence.md
  - What about this row?:
      - Why this prediction?: explanations.md
      - What are its Shapley values?: shap.md
      - How sure is it?: uncertainty.md
      - Which rows are alike?: neighbours.md
  - Models:
      - Which models does it read?: models.md
      - Blends, and models without trees: other-models.md
      - Our own random forest: forest.md
      - Pricing: pricing.md
  - Reference:
      - Speed: speed.md
      - Scale: scale.md
      - Moving from other tools: moving.md
      - API reference: api.md
      - Architecture: architecture.md
