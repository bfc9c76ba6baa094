"""The first release's interface for code generators, served from the typed loop IR."""
