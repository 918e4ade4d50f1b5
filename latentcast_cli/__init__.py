"""The `latentcast` command."""
