# `make site` builds the manual into build/site. It opens as a file, and asks no other host for anything.
site_name: pretrain
site_dir: build/site
strict: true
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
hooks: [tools/site/top_pages.py]

theme:
  name: material
  custom_dir: tools/site
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [layout.css]
extra: {polyfills: [iframe-worker.js]}

plugins:
  - offline
  - search: {separator: '[\s\-_.,:;=/()\[\]"`]+'}  # so that "batch size" finds data.global_batch_size

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Home: README.md
  - Guides:
      - guides/fine-tune.md
      - guides/unlabelled.md
      - guides/formulas.md
      - guides/cluster-job.md
      - guides/overnight.md
      - guides/own-model.md
      - guides/went-wrong.md
  - Topics:
      - Begin: [install.md, image.md, timm.md]
      - Choose images: [data.md, tables.md, formulas.md, shards.md, parquet.md, pixels.md, augmentation.md]
      - Train: [recipes.md, unlabelled.md, settings.md, runs.md, python.md, weights.md, classes.md]
      - Run many: [clusters.md, campaigns.md, deadline.md, report.md]
      - Get help: [troubleshooting.md, recovery.md]
      - Go faster: [fast.md, tuning.md, speed.md]
      - Build on it: [extending.md, architecture.md]
  - Reference:
      - All settings: reference/settings.md
      - All commands: reference/commands.md
      - limits.md
      - formats.md
      - CHANGELOG.md
