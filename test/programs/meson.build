executable('metric_scenarios', 'metric_scenarios.c', dependencies: xtc_tail_dep)
spiller = executable('spiller', 'spiller.c', dependencies: xtc_tail_static_dep)
