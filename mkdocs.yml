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
