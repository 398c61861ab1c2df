executable('metric_scenarios', 'metric_scenarios.c', dependencies: xtc_tail_dep)
spiller = executable('spiller', 'spiller.c', dependencies: xtc_tail_static_dep)
scenario_dep = declare_dependency(
  link_with: static_library('scenario', 'scenario.c'),
  dependencies: threads_dep,
)

executable('hook_scenarios', 'hook_scenarios.c', dependencies: [scenario_dep, xtc_tail_dep])
executable('hook_scenarios_static', 'hook_scenarios.c', dependencies: [scenario_dep, xtc_tail_static_dep])
executable('host_scenarios', 'host_scenarios.c', dependencies: [scenario_dep, xtc_tail_static_dep])
executable('spill_storm', 'spill_storm.c', dependencies: [scenario_dep, xtc_tail_dep])
executable('loop_scenarios', 'loop_scenarios.c', dependencies: scenario_dep)
if get_option('b_sanitize') == 'none'
  executable('loop_scenarios_static', 'loop_scenarios.c', dependencies: scenario_dep, link_args: '-static')
endif
