# Each test_NAME.py is one Meson test.
e2e_tests = run_command(
  'sh',
  '-c',
  'cd "$0" && ls test_*.py | sed "s/^test_//; s/[.]py$//"',
  meson.current_source_dir(),
  check: true,
).stdout().split()

# Those that run again in the sanitized builds.
e2e_asan = ['libxtc', 'serve', 'verdicts', 'flags', 'explain', 'hooks', 'spill_storm', 'real_traces']
e2e_tsan = ['spill_storm', 'threads']

foreach name : e2e_tests
  test(
    name,
    pytest,
    args: ['-q', '-rs', '-p', 'no:cacheprovider', files('test_' + name + '.py')],
    suite: ['e2e'] + (name in e2e_asan ? ['asan'] : []) + (name in e2e_tsan ? ['tsan'] : []),
    env: test_env,
    # Another test's load would be a cause that nobody planted, and makes CPU timers miss ticks.
    is_parallel: name not in ['corpus', 'kernel', 'recorded_stages', 'stacks', 'symbols'],
    timeout: 600,
  )
endforeach
