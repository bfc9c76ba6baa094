# The navigation is the README's list of pages: see the hooks.
site_name: opdock
site_description: Run tensor operators and ONNX models on any hardware that has a plugin
site_dir: build/site
use_directory_urls: false
hooks: [scripts/mkdocs_hooks.py]
watch: [README.md]
extra_css: [site.css]

theme:
  name: material
  # The theme's own fonts would come from another host.
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

plugins:
  - search:
      # `Session.run` is also found as `run`.
      separator: '[\s\-.,:()\[\]"=]+'

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub makes.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
