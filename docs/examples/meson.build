stall_server = executable('stall_server', 'stall_server.c')
