subdir('record')
subdir('cli')
