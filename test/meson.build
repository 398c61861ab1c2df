tests = get_option('tests').disable_auto_if(meson.is_subproject())
check_dep = dependency('check', required: tests)
pytest = find_program('pytest-3', 'pytest', required: tests)
if not check_dep.found() or not pytest.found()
  subdir_done()
endif

test_env = environment({
  'XTC_TEST_BUILD': meson.project_build_root(),
  'XTC_TEST_SHARED': meson.project_source_root() / '..' / 'shared',
  'PYTHONDONTWRITEBYTECODE': '1',
})

subdir('unit')
if with_tools
  subdir('programs')
  subdir('e2e')
  subdir('bench')
  foreach name : ['fuzz', 'soak', 'manual', 'package', 'kernel']
    if import('fs').exists(name / 'meson.build')
      subdir(name)
    endif
  endforeach
endif
