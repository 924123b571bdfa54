"""Tasks, each a template over a dataset: the catalog, mixtures, labels and users' own."""
