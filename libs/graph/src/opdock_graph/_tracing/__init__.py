"""Record `Functional` calls as the nodes of a graph."""
