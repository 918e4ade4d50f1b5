"""Recipes, datasets, losses and the training loop."""
