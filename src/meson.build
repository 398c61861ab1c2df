subdir('dial9')
