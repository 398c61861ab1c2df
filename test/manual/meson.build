foreach name : ['examples', 'interface', 'references']
  test(
    'manual_' + name,
    pytest,
    args: ['-q', '-rs', '-p', 'no:cacheprovider', files('test_' + name + '.py')],
    suite: 'manual',
    env: test_env,
    timeout: 600,
  )
endforeach
