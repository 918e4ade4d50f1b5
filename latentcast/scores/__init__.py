"""Scores of forecasts against analyses and observations. Nothing here needs torch."""
