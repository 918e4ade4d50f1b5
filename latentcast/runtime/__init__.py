"""Running published components. In-process forecasts and the services both use this."""
