project(
  'xtc-tail',
  'c',
  version: '1.0.0',
  license: 'MIT',
  meson_version: '>= 1.0.0',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
pkgconfig = import('pkgconfig')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DXT_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    '-Wvla',
    '-Wno-missing-field-initializers',
  ),
  language: 'c',
)

public_inc = include_directories('include')
src_inc = include_directories('include', 'src')

threads_dep = dependency('threads')
m_dep = cc.find_library('m', required: false)
zlib_dep = dependency('zlib', required: get_option('tools'))
jansson_dep = dependency('jansson', required: get_option('tools'))
uring_dep = dependency('liburing', version: '>= 2.3', required: get_option('loop'))
summary('libxtc_loop (liburing)', uring_dep.found(), bool_yn: true, section: 'Features')
with_tools = zlib_dep.found() and jansson_dep.found()

subdir('src')
if with_tools
  subdir('tools')
endif
subdir('docs/examples')
subdir('test')
