"""Reply formats, and the parsers and guards that turn a reply into each target's text."""
