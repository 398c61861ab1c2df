# Each test_NAME.py is one Meson test.
e2e_tests = [
  'crash',
  'debuggers',
  'corpus',
  'decoding',
  'export',
  'flamegraph',
  'fleet',
  'hooks',
  'host',
  'install',
  'libxtc',
  'metrics',
  'outside',
  'preload',
  'rank',
  'recorded_stages',
  'real_traces',
  'servers',
  'ship',
  'ship_remote',
  'slice',
  'spill_storm',
  'stacks',
  'symbols',
  'strand_rules',
  'timeline',
  'pages',
  'report',
  'serve',
  'trace_library',
  'verdicts',
  'triggers',
  'unattended',
  'uring',
]

# Those that run again in the sanitized builds.
e2e_asan = ['libxtc', 'serve', 'verdicts', 'hooks', 'spill_storm', 'real_traces']
e2e_tsan = ['spill_storm']

foreach name : e2e_tests
  test(
    name,
    pytest,
    args: ['-q', '-rs', '-p', 'no:cacheprovider', files('test_' + name + '.py')],
    suite: ['e2e'] + (name in e2e_asan ? ['asan'] : []) + (name in e2e_tsan ? ['tsan'] : []),
    env: test_env,
    # Another test's load would be a cause that nobody planted, and makes CPU timers miss ticks.
    is_parallel: name not in ['corpus', 'recorded_stages', 'stacks', 'symbols'],
    timeout: 600,
  )
endforeach
