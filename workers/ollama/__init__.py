"""`crew up --model`: a private Ollama server, its model, and the config that points to it."""
