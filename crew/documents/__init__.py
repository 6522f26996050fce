"""Convert read-only files to the text that a model gets, and report what that text lacks."""
