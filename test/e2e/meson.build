# Each test_NAME.py is one Meson test.
e2e_tests = [
  'decoding',
  'metrics',
  'fleet',
  'real_traces',
  'export',
  'flamegraph',
  'rank',
  'slice',
  'trace_library',
  'ship',
  'ship_remote',
  'timeline',
]

# Those that run again in the sanitized builds.
e2e_asan = ['real_traces']
e2e_tsan = []

foreach name : e2e_tests
  test(
    name,
    pytest,
    args: ['-q', '-rs', '-p', 'no:cacheprovider', files('test_' + name + '.py')],
    suite: ['e2e'] + (name in e2e_asan ? ['asan'] : []) + (name in e2e_tsan ? ['tsan'] : []),
    env: test_env,
    timeout: 600,
  )
endforeach
