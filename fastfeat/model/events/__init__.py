"""The task "when does each happen?"."""
