site_name: ppl_logp
site_dir: build/site
use_directory_urls: false # So that the pages also open from a folder.
strict: true
theme:
  name: readthedocs
  highlightjs: false # It would load from another host.
hooks: [tools/manual.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav: # tools/manual.py makes index.md and examples.md, and puts the API's pages before the last section.
  - Start:
      - Overview: index.md
      - getting-started.md
      - from-pymc.md
      - pymc-models.md
      - examples.md
  - Tasks:
      - warnings.md
      - speed.md
      - predictions.md
      - forecasts.md
      - comparing.md
      - causal.md
      - missing-data.md
      - discrete.md
      - gp.md
      - odes.md
      - own-distributions.md
      - modes.md
      - approximations.md
      - stores.md
      - scaling.md
      - devices.md
  - Reference:
      - calls.md
      - data.md
      - distributions.md
      - composite-distributions.md
      - compiler.md
      - platforms.md
      - performance.md
  - Internals:
      - architecture.md
      - development.md
      - sampler.md
      - transport.md
      - algorithms.md
      - gp-routes.md
      - data-reduction.md
      - rewrites.md
      - special-functions.md
      - store-format.md
