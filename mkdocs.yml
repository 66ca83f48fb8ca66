site_name: provtrack
site_description: An experiment logger for PyTorch that records where every result came from.
strict: true

theme:
  name: material
  font: false # the pages load nothing from other hosts
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - getting-started.md
  - Guides:
      - guides/record.md
      - guides/no-code-change.md
      - guides/frameworks.md
      - guides/import.md
      - guides/clusters.md
      - guides/compare.md
      - guides/lineage.md
      - guides/diagnose.md
      - guides/slow-ranks.md
      - guides/bad-samples.md
      - guides/viewer.md
      - guides/export.md
      - guides/verify.md
      - guides/aliases.md
      - guides/maintain.md
      - guides/disk.md
  - glossary.md
  - API reference:
      - api/recording.md
      - api/reading.md
      - api/integrations.md
      - api/drop-ins.md
      - api/commands.md
  - Rules and limits:
      - reference/recorded.md
      - reference/capture.md
      - reference/capture-steps.md
      - reference/capture-files.md
      - reference/gaps.md
      - reference/secrets.md
      - reference/launchers.md
      - reference/queries.md
      - reference/analyses.md
      - reference/diagnosis.md
      - reference/saves.md
      - reference/formats.md
      - reference/reproduction.md
      - reference/s3.md
      - reference/guarantees.md
      - reference/store-format.md
      - reference/prov-model.md
  - performance.md
  - architecture.md
