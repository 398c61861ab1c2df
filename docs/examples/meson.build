stall_server = executable('stall_server', 'stall_server.c')
executable('metrics', 'metrics.c', dependencies: xtc_tail_dep)
if with_tools
  executable('read_trace', 'read_trace.c', dependencies: xtc_tail_trace_dep)
endif
executable('run_queue', 'run_queue.c', dependencies: xtc_tail_dep)

if uring_dep.found()
  executable('sleepers', 'sleepers.c', dependencies: xtc_loop_dep)
endif
