subdir('dial9')

# libxtc_tail links libc alone. It is never unloaded, because threads call it as they exit, and it
# is bound at load, because the lazy binder does not fit a small signal stack.
recorder_sources = files(
  'control/basics.c',
  'control/control.c',
  'control/dump.c',
  'control/read.c',
  'control/status.c',
  'dial9/encode.c',
  'record/arena.c',
  'record/clock.c',
  'record/facts.c',
  'record/fields.c',
  'record/handoff.c',
  'record/idle.c',
  'record/lane.c',
  'record/names.c',
  'record/parse.c',
  'record/process.c',
  'record/report.c',
  'record/samples.c',
  'record/sched_hooks.c',
  'record/settings.c',
  'record/signal_stack.c',
  'record/span_limits.c',
  'record/spans.c',
  'record/switching.c',
  'record/sys.c',
  'record/table.c',
  'record/tasks.c',
  'record/text.c',
  'record/uring_hooks.c',
  'record/uring_reap.c',
  'record/uring_submit.c',
  'record/urings.c',
  'record/writer.c',
  'spill/block.c',
  'spill/events.c',
  'spill/file.c',
  'spill/in_flight.c',
  'spill/incident.c',
  'spill/metadata.c',
  'spill/room.c',
  'spill/samples.c',
  'spill/metrics.c',
  'spill/readings.c',
  'spill/schemas.c',
  'spill/segment.c',
  'spill/shapes.c',
  'spill/snapshot.c',
  'spill/spill.c',
  'spill/uring_look.c',
  'spill/urings.c',
  'spill/view.c',
  'spill/view_uring.c',
  'watch/accept_queues.c',
  'watch/automatic.c',
  'watch/budget.c',
  'watch/crash.c',
  'watch/fault_stack.c',
  'watch/helper.c',
  'watch/library.c',
  'watch/os.c',
  'watch/rights.c',
  'watch/shelter.c',
  'watch/signals.c',
  'watch/slow_spans.c',
  'watch/stacks.c',
  'watch/stalls.c',
  'watch/timed.c',
  'watch/triggers.c',
  'watch/watchdog.c',
)
recorder_sources += files(
  'stats/exposed.c',
  'stats/prometheus.c',
  'stats/publish.c',
  'stats/reading.c',
  'stats/registry.c',
  'stats/sheet.c',
  'stats/tracer.c',
  'stats/update.c',
)
recorder_args = cc.get_supported_arguments('-fno-plt', '-Wno-tsan')
recorder_args += '-DXT_LIBDIR="@0@"'.format(get_option('prefix') / get_option('libdir'))
version_script = meson.current_source_dir() / 'libxtc_tail.map'
recorder_link_args = ['-Wl,-z,nodelete', '-Wl,-z,now', '-Wl,--version-script=' + version_script]

xtc_tail_static = static_library(
  'xtc_tail',
  recorder_sources,
  c_args: recorder_args,
  include_directories: src_inc,
  dependencies: threads_dep,
  gnu_symbol_visibility: 'hidden',
  pic: true,
  install: true,
)

xtc_tail_shared = shared_library(
  'xtc_tail',
  link_whole: xtc_tail_static,
  link_args: recorder_link_args,
  link_depends: version_script,
  dependencies: threads_dep,
  version: meson.project_version(),
  install: true,
)

# It holds its own copy of the recorder, so that it is the only file a container needs.
xtc_tail_preload = shared_library(
  'xtc_tail_preload',
  'preload/choice.c',
  'preload/descriptors.c',
  'preload/io.c',
  'preload/label.c',
  'preload/loop.c',
  'preload/privilege.c',
  'preload/real.c',
  'preload/signal_waits.c',
  'preload/signals.c',
  'preload/uring.c',
  'preload/waits.c',
  c_args: recorder_args,
  include_directories: src_inc,
  link_whole: xtc_tail_static,
  link_args: recorder_link_args,
  link_depends: version_script,
  dependencies: [threads_dep, dependency('dl')],
  gnu_symbol_visibility: 'hidden',
  install: true,
)

xtc_tail_dep = declare_dependency(include_directories: public_inc, link_with: xtc_tail_shared)
xtc_tail_static_dep = declare_dependency(
  include_directories: public_inc,
  link_with: xtc_tail_static,
  dependencies: threads_dep,
)
meson.override_dependency('xtc-tail', xtc_tail_dep, static: false)
meson.override_dependency('xtc-tail', xtc_tail_static_dep, static: true)

install_headers(
  '../include/xtc.h',
  '../include/xtc_stats.h',
  '../include/xtc_tail.h',
  '../include/xtc_tail_hooks.h',
  '../include/xtc_tail_uring.h',
  subdir: 'xtc-tail',
)
pkgconfig.generate(
  name: 'xtc-tail',
  description: 'A flight recorder for event loops, fiber schedulers and thread pools',
  libraries: ['-L${libdir}', '-lxtc_tail'],
  libraries_private: '-pthread',
  subdirs: 'xtc-tail',
)

subdir('symbols')
if with_stacks and host_machine.cpu_family() in ['x86_64', 'aarch64']
  subdir('sample')
  # Beside the recorder, which loads it from there when stacks are first asked for.
  xtc_tail_sample = shared_library(
    'xtc_tail_sample',
    sample_sources,
    include_directories: [src_inc, include_directories('sample', is_system: true)],
    dependencies: sample_deps,
    link_args: ['-Wl,-z,nodelete', '-Wl,-z,now', '-Wl,--version-script=' + sample_script],
    link_depends: sample_script,
    gnu_symbol_visibility: 'hidden',
    install: true,
  )
endif

if uring_dep.found()
  subdir('loop')
else
  message('libxtc_loop is left out: it needs liburing 2.3 or later')
endif

if with_tools
  subdir('trace')
  subdir('analysis')
  subdir('library')
  subdir('timeline')
endif
