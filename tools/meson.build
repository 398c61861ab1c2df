subdir('record')
subdir('salvage')
subdir('symbolize')
subdir('store')
subdir('ship')
subdir('cli')

install_data('debugger/xtc_tail.py', install_dir: get_option('datadir') / 'xtc-tail')
