cli_sources = files(
  'analyze.c',
  'event_line.c',
  'events.c',
  'flame_output.c',
  'flamegraph.c',
  'json.c',
  'main.c',
  'messages.c',
  'options.c',
  'output.c',
  'pointing.c',
  'rank.c',
  'rank_window.c',
  'reading.c',
  'record.c',
  'section_coverage.c',
  'section_metrics.c',
  'section_io.c',
  'section_polls.c',
  'section_stacks.c',
  'section_tasks.c',
  'sections.c',
  'ship.c',
  'segment_dir.c',
  'snapshot.c',
  'strands.c',
  'slice.c',
  'text.c',
  'times.c',
)
cli_deps = [analysis_dep, m_dep, zlib_dep, jansson_dep, record_dep]
cli_deps += salvage_dep
cli_deps += [ship_dep, store_dep]

xtc_tail_exe = executable(
  'xtc-tail',
  cli_sources,
  include_directories: src_inc,
  dependencies: cli_deps,
  install: true,
)
