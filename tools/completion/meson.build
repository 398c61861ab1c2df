datadir = get_option('datadir')
install_data('xtc-tail.bash', rename: 'xtc-tail', install_dir: datadir / 'bash-completion/completions')
install_data('_xtc-tail', install_dir: datadir / 'zsh/site-functions')
install_data('xtc-tail.fish', install_dir: datadir / 'fish/vendor_completions.d')
