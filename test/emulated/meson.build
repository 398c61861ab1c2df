emulated_env = test_env
emulated_env.set('PYTHONPATH', meson.current_source_dir())
emulated_env.append('PYTHONPATH', meson.current_source_dir() / '..' / 'e2e')

emulated_tests = {'emulator': files('test_emulator.py')}
foreach name : ['crash', 'hooks', 'host', 'memory', 'stacks', 'triggers']
  emulated_tests += {name: files('../e2e/test_' + name + '.py')}
endforeach

foreach name, arguments : emulated_tests
  test(
    name,
    pytest,
    args: ['-q', '-rs', '-p', 'no:cacheprovider', '-p', 'beyond_qemu', arguments],
    suite: 'e2e',
    env: emulated_env,
    timeout: 600,
  )
endforeach
