subdir('dial9')
if with_tools
  subdir('trace')
  subdir('analysis')
endif
