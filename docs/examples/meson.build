stall_server = executable('stall_server', 'stall_server.c')
executable('metrics', 'metrics.c', dependencies: xtc_tail_dep)
