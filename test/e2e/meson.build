# Each test_NAME.py is one Meson test.
e2e_tests = [
  'decoding',
  'real_traces',
  'timeline',
]

foreach name : e2e_tests
  test(
    name,
    pytest,
    args: ['-q', '-rs', '-p', 'no:cacheprovider', files('test_' + name + '.py')],
    suite: 'e2e',
    env: test_env,
    timeout: 600,
  )
endforeach
