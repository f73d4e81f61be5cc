"""OpenAI's forms of messages, replies and batch files, which `serve` and `batch` share."""
