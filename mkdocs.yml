site_name: diffops
use_directory_urls: false  # So that the site opens from the disk.
hooks: [scripts/mkdocs_hooks.py]
watch: [README.md, CHANGELOG.md, python]

nav:
  - index.md
  - Rendering:
      - meshes.md
      - render.md
      - smooth-edges.md
      - rasterise.md
      - antialias.md
  - Sampling:
      - deformable.md
      - grid-sample.md
      - dcnv2.md
      - dcnv4.md
      - deformable-attention.md
  - Products:
      - conv1d.md
      - inner-product.md
      - int8.md
  - Guides:
      - models.md
      - portable.md
      - porting.md
      - CHANGELOG.md
  - API:
      - api/index.md
      - api/layers.md
      - api/render.md
      - api/dirt.md
  - Details:
      - what-works-where.md
      - rasterise-gradient.md
      - benchmarks.md
  - Developing:
      - building.md
      - adding-an-op.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            # What Keras calls is left out.
            filters: ["!^_", "!^(build|call|compute_output_.*|enable_lora|get_config|quantized_call|.*_own_variables)$"]
            heading_level: 3
            inherited_members: [load_torch_weights]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
