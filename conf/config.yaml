# Every key and its default is in proflaunch.config.schema.
defaults:
  - schema
  - _self_
  - profile: null
