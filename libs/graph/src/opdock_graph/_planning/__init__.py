"""From a graph to a plan: fold, inline, place each node, and group regions."""
