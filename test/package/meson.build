# The tests build these outside the checkout. This only describes them for lint.
foreach name : ['service', 'uses_loop', 'uses_reader', 'uses_recorder']
  static_library(name, name + '.c', include_directories: public_inc, build_by_default: false)
endforeach

# They install and rebuild the project, which a sanitized build has no reason to repeat.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif
foreach name : ['abi', 'completion', 'deb', 'dist', 'headers', 'man', 'subproject', 'wraps']
  test(
    name,
    pytest,
    args: ['-q', '-rs', '-p', 'no:cacheprovider', files('test_' + name + '.py')],
    suite: 'package',
    env: test_env,
    timeout: 900,
  )
endforeach
