executable('metric_scenarios', 'metric_scenarios.c', dependencies: xtc_tail_dep)
