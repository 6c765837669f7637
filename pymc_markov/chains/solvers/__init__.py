"""Linear systems of killed chains: each entry of a solution is accurate, or the solver raises."""
