# It needs the samplers, and the preload library, which a sanitizer's runtime would have to precede.
if not uring_dep.found() or not with_stacks or get_option('b_sanitize') != 'none'
  subdir_done()
endif

executable(
  'workload',
  'work.c',
  'workload.c',
  include_directories: '../programs',
  dependencies: [scenario_dep, xtc_tail_dep, uring_dep],
)

soak_env = test_env
soak_env.set('PYTHONPATH', meson.current_source_dir() / '..' / 'e2e')
test(
  'soak',
  pytest,
  args: ['-q', '-rs', '-p', 'no:cacheprovider', '-p', 'conftest', files('test_soak.py')],
  suite: 'e2e',
  env: soak_env,
  priority: 1,
  timeout: 600,
)
