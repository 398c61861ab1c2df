preload_sources = files(
  'choice.c',
  'descriptors.c',
  'io.c',
  'label.c',
  'loop.c',
  'privilege.c',
  'real.c',
  'signal_waits.c',
  'signals.c',
  'uring.c',
  'waits.c',
)
