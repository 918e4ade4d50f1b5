"""Messages of the `latentcast.v1` gRPC API, generated from `protos/`."""
