"""Skills: the catalog, proposals, and attachment to plan steps."""
