"""What components, pipelines and latents are, and which of them belong together."""
