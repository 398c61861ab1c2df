subdir('record')
subdir('salvage')
subdir('cli')
