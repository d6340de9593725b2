site_name: Regnexe
site_description: A Python plugin framework for LLM agents
site_dir: build/site
strict: true
use_directory_urls: false  # The built site can then be read from disk.

theme:
  name: material
  font: false  # Web fonts would be fetched from another site.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  anchors: warn
  unrecognized_links: warn

# The navigation is the table of pages in README.md. See docs/site_hooks.py.
