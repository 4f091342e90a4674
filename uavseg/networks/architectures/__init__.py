"""One architecture a file. Each has a `build` function, which `networks.factory.NETWORKS` names."""
