"""What the services share. Ray Serve runs them, but nothing here imports it."""
