bench_timing = static_library('bench_timing', 'timing.c')

benchmark(
  'hooks',
  executable(
    'bench_hooks',
    'hooks.c',
    include_directories: src_inc,
    link_with: bench_timing,
    dependencies: [xtc_tail_dep, threads_dep],
  ),
  timeout: 120,
  verbose: true,
)
