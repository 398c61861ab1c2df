cli_sources = files(
  'main.c',
  'messages.c',
  'options.c',
  'text.c',
)
cli_deps = [jansson_dep]

xtc_tail_exe = executable(
  'xtc-tail',
  cli_sources,
  include_directories: src_inc,
  dependencies: cli_deps,
  install: true,
)
