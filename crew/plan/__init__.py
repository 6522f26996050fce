"""Plans: schema, expansion, dependency graph, pre-flight validation and the planner."""
