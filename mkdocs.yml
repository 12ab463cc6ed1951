site_name: batchmill
theme: readthedocs
strict: true
hooks: [scripts/site_hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start:
      - Overview: README.md
      - tour.md
      - ideas.md
  - Guides: [pretraining.md, fine-tuning.md, translation.md, vision.md, speech.md, genomics.md, music.md]
  - Topics:
      - reading.md
      - sources.md
      - batching.md
      - blends.md
      - distributed.md
      - frameworks.md
      - pipelines.md
      - problems.md
      - command-line.md
      - converting.md
      - tokenizers.md
      - formats.md
      - performance.md
      - troubleshooting.md
  - Coming from: [from-megatron.md, from-datasets.md, from-tensorflow.md]
  - API:
      - api/index.md
      - api/torch.md
      - api/megatron.md
      - api/torchtitan.md
      - api/transforms.md
      - api/pipelines.md
      - api/problems.md
      - api/genomics.md
  - Project: [CHANGELOG.md, architecture.md, CONTRIBUTING.md]
